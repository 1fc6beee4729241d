//! Serves `/api/v1/average`.
//!
//! A request first takes a turn among the history's queries, and then waits on that thread for room
//! for its answer. Room is given back when an answer has been sent, which needs no turn.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{self, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::history::QueryText;
use crate::web::queries::Queries;
use crate::web::{Problem, limits};

/// Room is counted in whole multiples of this, so that a small answer needs none.
const WINDOWS_A_PERMIT: usize = 1000;

pub(super) fn routes(queries: Arc<Queries>) -> Router {
    let room = Semaphore::new(limits::UNREAD_WINDOWS / WINDOWS_A_PERMIT);
    Router::new()
        .route("/api/v1/average", get(average))
        .with_state((queries, Arc::new(room)))
}

async fn average(
    State((queries, room)): State<(Arc<Queries>, Arc<Semaphore>)>,
    query: Result<extract::Query<QueryText>, QueryRejection>,
) -> Result<impl IntoResponse, Problem> {
    let query = query?.parse()?;
    let answer = queries.run(move |reader| {
        let average = reader.average(&query)?;
        let windows = average.series.iter().map(|series| series.windows.len());
        // The query keeps its turn meanwhile, so that no further answers pile up behind it.
        let _room = Handle::current().block_on(take_room(room, windows.sum()))?;
        let json = serde_json::to_vec(&average).map_err(Problem::internal)?;
        Ok(Bytes::from_owner(Unread { json, _room }))
    });
    Ok(([(CONTENT_TYPE, "application/json")], answer.await?))
}

async fn take_room(room: Arc<Semaphore>, windows: usize) -> Result<OwnedSemaphorePermit, Problem> {
    let permits = room.acquire_many_owned((windows / WINDOWS_A_PERMIT) as u32);
    let taken = tokio::time::timeout(limits::UNREAD_TIME, permits).await;
    let taken = taken.map_err(|_| Problem::busy("other large answers have not yet been read"))?;
    taken.map_err(Problem::internal)
}

/// An answer takes up room until it has been sent, so that clients which ask for much and read
/// slowly cannot fill the host's memory.
struct Unread {
    json: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}
