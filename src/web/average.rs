//! `/api/v1/average`.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::queries::Queries;
use super::{Problem, limits};
use crate::history::Query;

pub(super) fn routes(queries: Arc<Queries>) -> Router {
    let room = Arc::new(Semaphore::new(limits::UNREAD_MEBIBYTES));
    Router::new()
        .route("/api/v1/average", get(average))
        .with_state((queries, room))
}

async fn average(
    State((queries, room)): State<(Arc<Queries>, Arc<Semaphore>)>,
    query: Result<extract::Query<Query>, QueryRejection>,
) -> Result<impl IntoResponse, Problem> {
    let query = query.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.body_text()))?;
    let answer = queries.run(move |reader| {
        let json = serde_json::to_vec(&reader.average(&query)?);
        unread(json.map_err(Problem::internal)?, room)
    });
    Ok(([(CONTENT_TYPE, "application/json")], answer.await?))
}

/// An answer takes up room until it has been sent, so that clients which ask for much and read
/// nothing cannot fill the host's memory.
fn unread(mut json: Vec<u8>, room: Arc<Semaphore>) -> Result<Bytes, Problem> {
    struct Unread(Vec<u8>, #[expect(dead_code)] OwnedSemaphorePermit);

    impl AsRef<[u8]> for Unread {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    json.shrink_to_fit();
    let taken = room.try_acquire_many_owned((json.len() >> 20) as u32);
    let taken = taken.map_err(|_| Problem::busy("other large answers have not yet been read"))?;
    Ok(Bytes::from_owner(Unread(json, taken)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_answers_that_wait_keep_out_other_large_ones_only() {
        let room = Arc::new(Semaphore::new(3));
        let answer = |bytes| unread(vec![0; bytes], room.clone());
        let waiting = answer(3 << 20).unwrap();
        assert_eq!(answer(1 << 20).unwrap_err().0, 503);
        assert!(answer(1000).is_ok());
        drop(waiting);
        assert!(answer(3 << 20).is_ok());
    }
}
