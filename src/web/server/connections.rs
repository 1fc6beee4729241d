//! Serves a listener's connections, with limits on their number and on slow clients.
//!
//! Each connection is a task on the serving thread, and nothing here blocks. The only lock is that
//! of a connection's [`Activity`], which is held just to read or write a time.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::web::limits;

/// Serves plain HTTP to anyone.
pub async fn serve(listener: impl Listener, routes: Router, limit: usize) -> Infallible {
    accept(listener, limit, |stream, _, activity| {
        let routes = routes.clone();
        async move { exchange(stream, routes, &activity, pending()).await }
    })
    .await
}

/// Accepts connections for ever. At `limit` of them, the one that has been quiet longest makes way
/// for a new one, so that idle or slow clients cannot lock a scraper out.
pub async fn accept<L: Listener, F: Future<Output = ()> + Send + 'static>(
    mut listener: L,
    limit: usize,
    connection: impl Fn(L::Io, L::Addr, Arc<Activity>) -> F,
) -> Infallible {
    let mut open: Vec<(JoinHandle<()>, Arc<Activity>)> = Vec::new();
    loop {
        let (stream, from) = listener.accept().await;
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= limit
            && let Some(quietest) = (0..open.len()).min_by_key(|&each| open[each].1.get().0)
        {
            let (task, _) = open.swap_remove(quietest);
            task.abort();
            // Its descriptor closes before another opens.
            let _ = task.await;
        }
        let activity = Arc::new(Activity(Mutex::new((Instant::now(), limits::REQUEST_TIME))));
        let (connection, watched) = (connection(stream, from, activity.clone()), activity.clone());
        let task = tokio::spawn(async move {
            tokio::select! {
                () = connection => {}
                () = watched.run_out() => {}
            }
        });
        open.push((task, activity));
    }
}

/// Answers requests, but no new one once `close` has finished.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: Router,
    activity: &Activity,
    close: impl Future<Output = ()>,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request| {
        activity.note_request();
        routes.call(request)
    });
    let exchange = http1::Builder::new()
        .max_header_size(limits::HEADER_BYTES)
        // One limit covers slow handshakes, slow headers, slow readers and idle connections.
        .header_read_timeout(None)
        // A client such as netcat closes its side once it has sent the request.
        .half_close(true)
        // An answer is not copied, so its memory is accounted for until it has been sent.
        .writev(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut exchange = pin!(exchange);
    // A broken connection is the client's to report.
    tokio::select! {
        biased;
        () = close => exchange.as_mut().graceful_shutdown(),
        _ = &mut exchange => return,
    }
    let _ = exchange.await;
}

/// An activity says when a connection opened or last made a request, and how long it may take over
/// the next.
pub struct Activity(Mutex<(Instant, Duration)>);

impl Activity {
    fn get(&self) -> (Instant, Duration) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_request(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            (Instant::now(), limits::IDLE_TIME);
    }

    async fn run_out(&self) {
        loop {
            let (last, timeout) = self.get();
            if last.elapsed() >= timeout {
                return;
            }
            sleep_until(last + timeout).await;
        }
    }
}
