//! Serves HTTP. The scrape port only reads, and pushes have listeners of their own.
//!
//! One thread, that of the daemon's Tokio runtime, serves every connection, so a handler must not
//! block. Work that uses the disk or takes long goes to a `BlockingPool`. There is one each for
//! history queries, for commits, for pushes that need the disk, for passwords and for the status
//! page, so that no kind of work can take the turns of another.
//!
//! A request waits for a turn for at most `limits::QUEUE_TIME`, and is then told to try again. Work
//! that has started runs to its end, and keeps its turn even if its client hangs up.

mod queries;
pub mod routes;
mod server;
mod status;

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
pub use server::access::Access;
pub use server::connections::serve;
pub use server::listen::{Address, PushSocket};
use tokio::sync::Semaphore;

pub mod limits {
    use std::time::Duration;

    pub const SCRAPE_CONNECTIONS: usize = 128;
    /// Each push listener has at most this many connections. All three listeners together stay
    /// below the usual 1024 descriptors.
    pub const PUSH_CONNECTIONS: usize = 256;
    pub const HEADER_BYTES: usize = 16 << 10;
    /// A new connection has this long for its handshake and first request together, and any request
    /// has this long for its body.
    pub const REQUEST_TIME: Duration = Duration::from_secs(10);
    /// A connection may take this long from one request to the next. That is longer than scrapes
    /// are usually apart.
    pub const IDLE_TIME: Duration = Duration::from_secs(100);
    /// This many history queries run at once.
    pub const QUERIES: usize = 2;
    /// The answers that their clients have not yet read may have this many windows in all. That is
    /// enough for the largest answer, and a little more.
    pub const UNREAD_WINDOWS: usize = 250_000;
    /// A large answer waits this long for others to be read.
    pub const UNREAD_TIME: Duration = Duration::from_secs(3);
    /// A scrape waits this long for the commit of the pushes that it shows.
    pub const COMMIT_TIME: Duration = Duration::from_secs(1);
    /// A request waits this long for its turn in a blocking pool.
    pub const QUEUE_TIME: Duration = Duration::from_secs(10);
}

/// A container runtime asks for these two paths, so they are served without a password or TLS.
const HEALTHY: &str = "/-/healthy";
const READY: &str = "/-/ready";

/// A problem says why a request was not served.
#[derive(Debug)]
struct Problem(StatusCode, String);

impl Problem {
    fn new(status: StatusCode, text: impl ToString) -> Self {
        Self(status, text.to_string())
    }

    fn busy(cause: &str) -> Self {
        let text = format!("{cause}; try again later");
        Self(StatusCode::SERVICE_UNAVAILABLE, text)
    }

    fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

/// Gives what follows `scheme` in the `Authorization` header.
fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

const HISTORY_IS_BUSY: &str = "the history is busy with other requests";

/// Runs slow work, a few at a time, off the thread that answers scrapes.
struct BlockingPool {
    turns: Arc<Semaphore>,
    /// A client that gets no turn is told this.
    busy_message: &'static str,
}

impl BlockingPool {
    fn new(width: usize, busy_message: &'static str) -> Self {
        let turns = Arc::new(Semaphore::new(width));
        Self {
            turns,
            busy_message,
        }
    }

    async fn wait<T>(&self, turn: impl Future<Output = T>) -> Result<T, Problem> {
        let turn = tokio::time::timeout(limits::QUEUE_TIME, turn).await;
        turn.map_err(|_| Problem::busy(self.busy_message))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = self.wait(self.turns.clone().acquire_owned()).await?;
        // The turn goes with the work, which carries on if its client hangs up.
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        done.await.map_err(Problem::internal)?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn abandoned_work_holds_its_turn_but_not_the_serving_thread() {
        let pool = BlockingPool::new(1, HISTORY_IS_BUSY);
        let (finish, finished) = mpsc::channel();
        let work = pool.run(move || finished.recv().map_err(Problem::internal));
        let waited = tokio::time::timeout(Duration::from_millis(10), work).await;
        assert!(waited.is_err());
        assert_eq!(pool.turns.available_permits(), 0);

        finish.send(()).unwrap();
        assert_eq!(pool.run(|| Ok(7)).await.unwrap(), 7);
    }
}
