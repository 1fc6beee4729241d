//! Reads the history for requests, a few at a time and off the thread that answers scrapes.
//!
//! A query first waits for the commit of all that was recorded, and then uses a reader that no
//! other query has. The list of idle readers is locked only to take one out or to put it back.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;

use super::{BlockingPool, HISTORY_IS_BUSY, Problem, limits};
use crate::history::{self, Reader};
use crate::host::Host;

pub(super) struct Queries {
    host: Arc<Host>,
    pool: BlockingPool,
    /// Commits have a pool of their own, because queries may take long.
    commits: BlockingPool,
    /// There is at most one reader for each query that the pool lets through.
    idle_readers: Mutex<Vec<Reader>>,
}

impl Queries {
    pub fn new(host: Arc<Host>) -> Arc<Self> {
        Arc::new(Self {
            host,
            pool: BlockingPool::new(limits::QUERIES, HISTORY_IS_BUSY),
            commits: BlockingPool::new(1, HISTORY_IS_BUSY),
            idle_readers: Mutex::default(),
        })
    }

    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Reader) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let own = self.clone();
        let work = move || {
            own.host.history.flush();
            let idle = own.idle_readers().pop();
            let reader = idle.map_or_else(|| Reader::open(&own.host.history.dir), Ok)?;
            let answer = query(&reader);
            own.idle_readers().push(reader);
            answer
        };
        self.pool.run(work).await
    }

    /// Waits until all that was recorded is on the disk, unless the disk is slow or fails.
    pub async fn commit(&self) {
        let host = self.host.clone();
        let commit = self.commits.run(move || {
            host.history.flush();
            Ok(())
        });
        let _ = tokio::time::timeout(limits::COMMIT_TIME, commit).await;
    }

    fn idle_readers(&self) -> MutexGuard<'_, Vec<Reader>> {
        let readers = self.idle_readers.lock();
        readers.unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<history::Error> for Problem {
    fn from(error: history::Error) -> Self {
        match error {
            history::Error::Query(text) => Self(StatusCode::BAD_REQUEST, text),
            // The cause names the data directory, and with it perhaps a user.
            _ => Self::internal(
                "the history cannot be read; `gpuvitals average` on its host says why",
            ),
        }
    }
}
