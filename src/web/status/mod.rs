//! Serves the status page at `/`. The present comes from a snapshot, so it shows while the history
//! fails.
//!
//! The snapshot is taken and the page is drawn in a blocking pool of the page's own. In between,
//! the history is read as one of its queries. A request never holds a turn in both pools at once.

mod chart;
mod history;
mod page;
mod tables;
mod view;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use history::{Past, RANGES};
use page::Page;
use serde::Deserialize;
use view::View;

use super::queries::Queries;
use super::server::gzip::Gzip;
use super::{BlockingPool, Problem};
use crate::host::Host;

/// After this long, the page goes out without what the history has.
const HISTORY_TIME: Duration = Duration::from_secs(4);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'";

struct Status {
    host: Arc<Host>,
    queries: Arc<Queries>,
    drawing: BlockingPool,
}

#[derive(Deserialize)]
struct Choice {
    range: Option<String>,
    gpu: Option<u32>,
}

pub(super) fn routes(host: Arc<Host>, queries: Arc<Queries>) -> Router {
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(status))
        .route("/status.css", file("text/css", include_str!("status.css")))
        .route(
            "/status.js",
            file("text/javascript", include_str!("status.js")),
        )
        .with_state(Arc::new(Status {
            host,
            queries,
            drawing: BlockingPool::new(1, "too many status pages are being drawn"),
        }))
}

async fn status(
    State(status): State<Arc<Status>>,
    choice: Result<Query<Choice>, QueryRejection>,
    request: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let choice = choice?;
    let wanted = choice.range.as_deref().unwrap_or(RANGES[0].name);
    let range = RANGES.iter().find(|range| range.name == wanted);
    let range = range.ok_or_else(|| {
        let names = RANGES.map(|range| range.name).join(", ");
        Problem::new(
            StatusCode::BAD_REQUEST,
            format!("range must be one of {names}"),
        )
    })?;
    let (own, chosen) = (status.clone(), choice.gpu);
    let take_view = move || Ok(View::of(own.host.snapshot(), chosen));
    let view = Arc::new(status.drawing.run(take_view).await?);
    if let (Some(index), []) = (chosen, &*view.gpus) {
        let text = format!("there is no GPU {index} here; / lists them");
        return Err(Problem::new(StatusCode::NOT_FOUND, text));
    }

    let shown = view.clone();
    let past = status
        .queries
        .run(move |reader| Ok(Past::read(reader, &shown, range)?));
    let past = tokio::time::timeout(HISTORY_TIME, past).await;
    let past = past.unwrap_or_else(|_| Err(Problem::busy("the history is slow to answer")));

    let own = status.clone();
    let draw = move || {
        let page = Page {
            host: &own.host.name,
            is_demo: own.host.is_demo,
            range,
            view: &view,
            past: past.as_ref().map_err(|problem| &*problem.1),
        };
        Gzip::default().respond(&request, page.draw().into_string())
    };
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, status.drawing.run(draw).await?))
}
