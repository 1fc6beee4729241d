//! `/api/v1/average`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::rejection::QueryRejection;
use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};

use super::scrape::Hook;
use super::{Lane, Problem, limits};
use crate::history::{self, Query, Reader};

struct Averages {
    data_dir: PathBuf,
    before_query: Hook,
    lane: Lane,
    /// At most one for each query that the lane lets through.
    idle_readers: Mutex<Vec<Reader>>,
}

pub(super) fn routes(data_dir: PathBuf, before_query: Hook) -> Router {
    Router::new()
        .route("/api/v1/average", get(average))
        .with_state(Arc::new(Averages {
            data_dir,
            before_query,
            lane: Lane::new(limits::QUERIES),
            idle_readers: Mutex::default(),
        }))
}

async fn average(
    State(averages): State<Arc<Averages>>,
    query: Result<extract::Query<Query>, QueryRejection>,
) -> Result<Response, Problem> {
    let query = query.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.body_text()))?;
    let shared = averages.clone();
    averages.lane.run(move || shared.answer(&query)).await
}

impl Averages {
    fn answer(&self, query: &Query) -> Result<Response, Problem> {
        (self.before_query)();
        let idle = self.idle_readers().pop();
        let reader = idle.map_or_else(|| Reader::open(&self.data_dir), Ok)?;
        let average = reader.average(query);
        self.idle_readers().push(reader);
        Ok(Json(average?).into_response())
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
            error => Self::internal(error),
        }
    }
}
