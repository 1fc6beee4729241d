//! HTTP. The scrape port only reads; pushes have listeners of their own.

mod average;
mod connections;
mod gzip;
mod listen;
pub mod push;
pub mod scrape;

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;

pub use connections::serve;
pub use listen::{Address, PushSocket};

pub mod limits {
    use std::time::Duration;

    pub const SCRAPE_CONNECTIONS: usize = 128;
    /// Of each push listener. All three listeners together stay below the usual 1024 descriptors.
    pub const PUSH_CONNECTIONS: usize = 256;
    pub const HEADER_BYTES: usize = 16 << 10;
    /// For a new connection's first request, and for any request's body.
    pub const REQUEST_TIME: Duration = Duration::from_secs(10);
    /// From one request to the next. It is longer than scrapes are usually apart.
    pub const IDLE_TIME: Duration = Duration::from_secs(100);
    /// History queries at once.
    pub const QUERIES: usize = 2;
    /// How long a request waits for its turn at the disk.
    pub const QUEUE_TIME: Duration = Duration::from_secs(10);
}

/// A request that was not served, and why.
#[derive(Debug)]
struct Problem(StatusCode, String);

impl Problem {
    fn new(status: StatusCode, text: impl ToString) -> Self {
        Self(status, text.to_string())
    }

    fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

/// Runs work that reads the disk, a few at a time, off the thread that answers scrapes.
struct Lane(Arc<Semaphore>);

impl Lane {
    fn new(width: usize) -> Self {
        Self(Arc::new(Semaphore::new(width)))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = tokio::time::timeout(limits::QUEUE_TIME, self.0.clone().acquire_owned());
        let turn = turn.await.map_err(|_| {
            let text = "the history is busy with other requests; try again later";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, text)
        })?;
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
        let lane = Lane::new(1);
        let (finish, finished) = mpsc::channel();
        let work = lane.run(move || finished.recv().map_err(Problem::internal));
        let waited = tokio::time::timeout(Duration::from_millis(10), work).await;
        assert!(waited.is_err());
        assert_eq!(lane.0.available_permits(), 0);

        finish.send(()).unwrap();
        assert_eq!(lane.run(|| Ok(7)).await.unwrap(), 7);
    }
}
