//! Decides who may use the scrape port, by TLS, client certificates, passwords and a rate limit.
//!
//! Connections and requests are checked on the serving thread, which reads no file for that. A
//! thread named `web-config` reads the files once a second, and publishes new settings through a
//! watch channel. A connection keeps the settings that it came in under, and takes no further
//! request once they change.

mod files;
mod passwords;
mod rate;
mod settings;
mod tls;

use std::convert::Infallible;
use std::fmt::Display;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use files::Files;
use passwords::Passwords;
use rate::RateLimit;
use settings::Settings;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::connections::{self, Activity};
use crate::web::{HEALTHY, Problem, READY, limits};

const READ_EVERY: Duration = Duration::from_secs(1);
/// A TLS handshake starts with this byte, and no HTTP request does.
const HANDSHAKE: u8 = 22;

pub struct Access {
    settings: watch::Sender<Arc<Settings>>,
    passwords: Arc<Passwords>,
    warning_limit: RateLimit,
}

/// A client stands for one connection.
struct Client {
    address: IpAddr,
    /// The connection came in under these settings, and is closed when they change.
    settings: Arc<Settings>,
    lacks_tls: bool,
    passwords: Arc<Passwords>,
}

impl Access {
    /// Reads the file, and follows its changes from then on. With no file, the port is open.
    pub fn open(file: Option<&Path>) -> anyhow::Result<Self> {
        let settings = watch::Sender::default();
        if let Some(path) = file {
            let mut files = Files::default();
            let first = Settings::read(path, &mut files);
            let first = first.with_context(|| format!("--web.config.file {path:?}"))?;
            if first.guards_nothing() {
                tracing::warn!("{path:?} sets neither TLS nor users, so the scrape port is open");
            }
            settings.send_replace(Arc::new(first));
            let (path, settings) = (path.to_owned(), settings.clone());
            let thread = std::thread::Builder::new().name("web-config".into());
            thread.spawn(move || follow(path, files, settings))?;
        }
        Ok(Self {
            settings,
            passwords: Arc::default(),
            warning_limit: RateLimit::new(Duration::from_secs(60), 5),
        })
    }

    pub fn scheme(&self) -> &'static str {
        match self.settings.borrow().tls {
            Some(_) => "https",
            None => "http",
        }
    }

    pub async fn serve(self, listener: TcpListener, routes: Router) -> Infallible {
        let access = Arc::new(self);
        connections::accept(
            listener,
            limits::SCRAPE_CONNECTIONS,
            |stream, from, activity| {
                (access.clone()).connection(
                    stream,
                    from.ip().to_canonical(),
                    routes.clone(),
                    activity,
                )
            },
        )
        .await
    }

    async fn connection(
        self: Arc<Self>,
        stream: TcpStream,
        address: IpAddr,
        routes: Router,
        activity: Arc<Activity>,
    ) {
        let mut first = [0];
        if stream.peek(&mut first).await.is_err() {
            return;
        }
        let mut changes = self.settings.subscribe();
        let settings = changes.borrow_and_update().clone();
        let changed = async move { drop(changes.changed().await) };
        let client = Client {
            address,
            settings: settings.clone(),
            lacks_tls: settings.tls.is_some() && first != [HANDSHAKE],
            passwords: self.passwords.clone(),
        };
        let guarded = from_fn_with_state(Arc::new(client), guard);
        let routes = Router::new().fallback_service(routes).layer(guarded);
        let Some(tls) = settings.tls.as_ref().filter(|_| first == [HANDSHAKE]) else {
            return connections::exchange(stream, routes, &activity, changed).await;
        };
        match TlsAcceptor::from(tls.config.clone()).accept(stream).await {
            Ok(stream) if tls.admits(stream.get_ref().1.peer_certificates()) => {
                connections::exchange(stream, routes, &activity, changed).await;
            }
            Ok(_) => self.warn(address, "its certificate has none of client_allowed_sans"),
            Err(error) => self.warn(address, error),
        }
    }

    fn warn(&self, address: IpAddr, cause: impl Display) {
        if self.warning_limit.allows(Instant::now()) {
            tracing::warn!("no TLS connection with {address}: {cause}");
        }
    }
}

async fn guard(State(client): State<Arc<Client>>, request: Request, next: Next) -> Response {
    let settings = &client.settings;
    let mut response = if [HEALTHY, READY].contains(&request.uri().path()) {
        // A container runtime has no password and no certificate, and these tell it one bit.
        next.run(request).await
    } else if client.lacks_tls {
        Problem::new(StatusCode::BAD_REQUEST, "this port needs TLS; use https://").into_response()
    } else if (settings.rate_limit.as_ref()).is_some_and(|limit| !limit.allows(Instant::now())) {
        let text = "more requests than rate_limit allows; try again later";
        Problem::new(StatusCode::TOO_MANY_REQUESTS, text).into_response()
    } else {
        let passwords = &client.passwords;
        let admitted = passwords.admit(&settings.users, client.address, request.headers());
        match admitted.await {
            Ok(true) => next.run(request).await,
            Ok(false) => {
                let text = "send the name and password of one of basic_auth_users";
                let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="gpuvitals""#)];
                (challenge, Problem::new(StatusCode::UNAUTHORIZED, text)).into_response()
            }
            Err(problem) => problem.into_response(),
        }
    };
    response.headers_mut().extend(settings.headers.clone());
    response
}

/// Takes up a change once the files have stood still from one look to the next, because a
/// certificate and its key are not written in one step. It ends with its [`Access`].
fn follow(path: PathBuf, mut files: Files, settings: watch::Sender<Arc<Settings>>) {
    let mut changed = None;
    while settings.sender_count() > 1 {
        std::thread::sleep(READ_EVERY);
        let now = Some(files.again()).filter(|now| *now != files);
        if now.is_none() || now != changed {
            changed = now;
            continue;
        }
        (files, changed) = Default::default();
        let old = settings.borrow().clone();
        let new = Settings::read(&path, &mut files);
        match new.and_then(|new| new.may_follow(&old).map(|()| new)) {
            Ok(new) => {
                settings.send_replace(Arc::new(new));
                tracing::info!("took up the changes to {path:?} or its certificates");
            }
            Err(error) => tracing::warn!("keeping the earlier settings of {path:?}: {error:#}"),
        }
    }
}
