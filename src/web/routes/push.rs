//! Serves `POST /api/v1/statistics`. It decides who may push, and how a refusal is put.
//!
//! A push that needs no disk is counted on the serving thread. The others go through a blocking
//! pool, one at a time.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, ORIGIN, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use subtle::ConstantTimeEq;

use crate::apps::limits::BODY_BYTES;
use crate::apps::{Apps, Outcome, Push, Refusal, read_token};
use crate::web::{BlockingPool, HISTORY_IS_BUSY, Problem, credentials, limits};

/// A token is the secret that a push must carry as `Authorization: Bearer TOKEN`.
pub struct Token(String);

impl Token {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let token = read_token(path).map(Self);
        token.with_context(|| format!("cannot read --push.token-file {path:?}"))
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let given = credentials(headers, "bearer");
        given.is_some_and(|token| token.as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}

struct PushState {
    apps: Arc<Apps>,
    token: Option<Token>,
    pool: BlockingPool,
}

pub fn routes(apps: Arc<Apps>, token: Option<Token>) -> Router {
    let elsewhere = async || {
        let text = "this listener serves only POST /api/v1/statistics";
        Problem::new(StatusCode::NOT_FOUND, text)
    };
    Router::new()
        .route("/api/v1/statistics", post(statistics))
        .fallback(elsewhere)
        .with_state(Arc::new(PushState {
            apps,
            token,
            pool: BlockingPool::new(1, HISTORY_IS_BUSY),
        }))
}

async fn statistics(
    State(state): State<Arc<PushState>>,
    request: Request,
) -> Result<Response, Problem> {
    let token = state.token.as_ref();
    if token.is_some_and(|token| !token.admits(request.headers())) {
        let text = "send `Authorization: Bearer TOKEN` with the token of --push.token-file";
        let problem = Problem::new(StatusCode::UNAUTHORIZED, text);
        return Ok(([(WWW_AUTHENTICATE, "Bearer")], problem).into_response());
    }
    refuse_browsers(request.headers())?;
    let push = Push::from_json(&body(request).await?)?;
    let outcome = match state.apps.accept_known(&push) {
        Some(outcome) => outcome?,
        None => {
            let apps = state.apps.clone();
            let accept = move || Ok(apps.accept(&push)?);
            state.pool.run(accept).await?
        }
    };
    let answer = match outcome {
        Outcome::Counted => r#"{"counted":true}"#,
        Outcome::Superseded => r#"{"counted":false}"#,
    };
    Ok(([(CONTENT_TYPE, "application/json")], answer).into_response())
}

/// Refuses pushes from web pages. A browser puts `Origin` on every POST, also after DNS rebinding.
/// One too old for that still sends JSON to another site only after a preflight, which is never
/// granted.
fn refuse_browsers(headers: &HeaderMap) -> Result<(), Problem> {
    if headers.contains_key(ORIGIN) {
        let text = "Origin: web pages may not push; send it from the application itself";
        return Err(Problem::new(StatusCode::FORBIDDEN, text));
    }
    let media_type = headers.get(CONTENT_TYPE);
    let media_type = media_type.and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json")) {
        let text = "Content-Type: send application/json";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, text));
    }
    Ok(())
}

async fn body(request: Request) -> Result<Bytes, Problem> {
    let read = Limited::new(request.into_body(), BODY_BYTES).collect();
    match tokio::time::timeout(limits::REQUEST_TIME, read).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!(
                "the body is over the limit of {BODY_BYTES} bytes; send fewer instructions"
            ),
        )),
        Ok(Err(error)) => Err(Problem::new(StatusCode::BAD_REQUEST, error)),
        Err(_) => Err(Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive in time; check Content-Length",
        )),
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(text) => Self(StatusCode::BAD_REQUEST, text),
            Refusal::Full(text) => Self(StatusCode::TOO_MANY_REQUESTS, text),
        }
    }
}
