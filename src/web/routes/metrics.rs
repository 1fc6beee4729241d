//! Serves `/metrics` and the health checks, and gathers the other routes of the scrape port.
//!
//! A scrape is rendered on the serving thread. It takes the host's snapshot before it locks
//! `writers`, and holds that lock across no `await`. It waits for the disk only to commit pushes
//! that it shows, and for at most `limits::COMMIT_TIME`.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::average;
use crate::exposition::{self, Exposition};
use crate::host::Host;
use crate::web::queries::Queries;
use crate::web::server::gzip::Gzip;
use crate::web::{HEALTHY, Problem, READY, status};

/// After this long the daemon is ready, whatever the driver does.
const READY_BY: Duration = Duration::from_secs(5);
/// For this long after the start, a scrape waits for the first readings, rather than call healthy
/// GPUs down.
const FIRST_SCRAPE_BY: Duration = Duration::from_secs(1);

struct Scrape {
    host: Arc<Host>,
    queries: Arc<Queries>,
    started: Instant,
    writers: Mutex<(Exposition, Gzip)>,
}

impl Scrape {
    fn is_starting(&self, at_most: Duration) -> bool {
        self.started.elapsed() < at_most && !self.host.has_first_readings()
    }
}

pub fn routes(host: Arc<Host>, exposition: Exposition) -> Router {
    let elsewhere = async || {
        let text = "no such page: metrics are at /metrics, and pushes go to --push.listen-address";
        Problem::new(StatusCode::NOT_FOUND, text)
    };
    let queries = Queries::new(host.clone());
    let status = status::routes(host.clone(), queries.clone());
    Router::new()
        .route("/metrics", get(metrics))
        .route(HEALTHY, get("healthy\n"))
        .route(READY, get(ready))
        .with_state(Arc::new(Scrape {
            host,
            queries: queries.clone(),
            started: Instant::now(),
            writers: Mutex::new((exposition, Gzip::default())),
        }))
        .merge(average::routes(queries))
        .merge(status)
        .fallback(elsewhere)
}

async fn ready(State(scrape): State<Arc<Scrape>>) -> (StatusCode, &'static str) {
    if scrape.is_starting(READY_BY) {
        let text = "waiting for the first readings\n";
        return (StatusCode::SERVICE_UNAVAILABLE, text);
    }
    (StatusCode::OK, "ready\n")
}

async fn metrics(
    State(scrape): State<Arc<Scrape>>,
    request: HeaderMap,
) -> Result<Response, Problem> {
    while scrape.is_starting(FIRST_SCRAPE_BY) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let page = render(&scrape, &request);
    // What a scrape has shown must not count again after a crash.
    if scrape.host.history.has_unsaved_runs() {
        scrape.queries.commit().await;
    }
    page
}

fn render(scrape: &Scrape, request: &HeaderMap) -> Result<Response, Problem> {
    let snapshot = scrape.host.snapshot();
    let writers = scrape.writers.lock();
    let (exposition, gzip) = &mut *writers.unwrap_or_else(PoisonError::into_inner);
    let page = exposition.render(&snapshot);
    let page = page.map_err(Problem::internal)?;
    let headers = [(CONTENT_TYPE, exposition::CONTENT_TYPE)];
    Ok((headers, gzip.respond(request, page)?).into_response())
}
