//! Pushes an application's counters from a thread of its own, named `gpuvitals`.
//!
//! That thread does all the waiting for the network, and gives each request at most `PUSH_TIME`. It
//! holds no lock of the counters while it sends. The application waits only when it drops the
//! [`Reporter`], for at most `EXIT_TIME`, so that the final push can go out. A push that fails
//! needs no retry, because the next one carries the whole run's values again.
//!
//! A [`Link`] has no thread, and blocks its caller while it sends.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::mpsc::RecvTimeoutError::Timeout;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use anyhow::{Context, bail, ensure};

use super::counter::Since;
use super::{DistributedStats, GpuStatistics};
use crate::Uuid;
use crate::push::{Push, as_name, limits, read_token};

const PUSH_TIME: Duration = Duration::from_secs(5);
const EXIT_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub app: String,
    /// All ranks of a run need the same name for it. The default is `$GPUVITALS_RUN`, or else a
    /// random name.
    pub run: String,
    pub rank: u32,
    pub gpu: Option<Uuid>,
    /// The default is `$GPUVITALS_PUSH_URL`, or else `http://127.0.0.1:9481`.
    pub url: String,
    /// The default is `$GPUVITALS_PUSH_TOKEN_FILE`.
    pub token_file: Option<PathBuf>,
    /// The default is 5 s. The reporter keeps it short enough that the daemon does not take the run
    /// for ended.
    pub interval: Duration,
}

impl Options {
    pub fn new(app: &str) -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let random = || {
            format!(
                "{:012x}",
                RandomState::new().hash_one(SystemTime::now()) >> 16
            )
        };
        Self {
            app: app.into(),
            run: variable("GPUVITALS_RUN").unwrap_or_else(random),
            rank: 0,
            gpu: None,
            url: variable("GPUVITALS_PUSH_URL").unwrap_or_else(|| "http://127.0.0.1:9481".into()),
            token_file: variable("GPUVITALS_PUSH_TOKEN_FILE").map(Into::into),
            interval: Duration::from_secs(5),
        }
    }
}

/// A reporter pushes until it is dropped. The drop ends the run, and waits at most a second for
/// that.
#[derive(Debug)]
#[must_use = "a reporter pushes until it is dropped; bind it, as in `let _reporter = …`"]
pub struct Reporter {
    /// Nothing is ever sent on either channel. Dropping this end tells the thread to stop.
    stop: Option<Sender<Infallible>>,
    /// The thread drops the other end when it is done. The mutex only makes the reporter `Sync`.
    stopped: Mutex<Receiver<Infallible>>,
}

impl Reporter {
    /// Starts the thread. This cannot fail: the first problem is a line on stderr, and each push
    /// tries again.
    pub fn start(
        options: Options,
        gpu: Arc<GpuStatistics>,
        distributed: Arc<DistributedStats>,
    ) -> Self {
        let ((stop, stopping), (running, stopped)) = (mpsc::channel(), mpsc::channel());
        let report = move || {
            let _running = running;
            let interval = options
                .interval
                .clamp(Duration::from_millis(10), limits::SILENCE / 2);
            let mut link = Link::new(options);
            let (mut is_final, mut warned) = (false, false);
            for sequence in 1.. {
                let mut push = Push {
                    sequence,
                    is_final,
                    ..Push::default()
                };
                gpu.fill(&mut push, Since::Start);
                distributed.fill(&mut push, Since::Start);
                link.push_or_warn(push, &mut warned);
                if is_final {
                    break;
                }
                is_final = stopping.recv_timeout(interval) != Err(Timeout);
            }
        };
        if let Err(error) = thread::Builder::new()
            .name("gpuvitals".into())
            .spawn(report)
        {
            warn(format_args!("cannot start a thread ({error})"));
        }
        Self {
            stop: Some(stop),
            stopped: stopped.into(),
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        drop(self.stop.take());
        let stopped = self
            .stopped
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let _ = stopped.recv_timeout(EXIT_TIME);
    }
}

fn warn(problem: std::fmt::Arguments) {
    use std::io::Write;
    let _ = writeln!(
        std::io::stderr(),
        "gpuvitals: {problem}; the application goes on"
    );
}

/// A link sends the pushes of one rank.
pub struct Link {
    pub options: Options,
    agent: ureq::Agent,
    /// The run has this name, once the daemon has shown it to be new.
    claimed: Option<String>,
}

impl Link {
    pub fn new(options: Options) -> Self {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0);
        let config = config
            .http_status_as_error(false)
            .timeout_global(Some(PUSH_TIME));
        Self {
            options,
            agent: config.build().into(),
            claimed: None,
        }
    }

    /// Tells whether the push arrived. Only the first problem is a line on stderr.
    pub fn push_or_warn(&mut self, push: Push, has_warned: &mut bool) -> bool {
        let pushed = self.push(push);
        if let Err(error) = &pushed
            && !std::mem::replace(has_warned, true)
        {
            let url = &self.options.url;
            warn(format_args!("cannot push to {url} ({error:#})"));
        }
        pushed.is_ok()
    }

    fn push(&mut self, push: Push) -> anyhow::Result<()> {
        let run = self.claimed.take().map_or_else(|| self.claim(), Ok)?;
        self.claimed = Some(run.clone());
        self.send(run, push).map(drop)
    }

    /// Finds a name for the run that the daemon has not seen. Under a name that an earlier run has
    /// used, nothing would count.
    fn claim(&self) -> anyhow::Result<String> {
        let given = &self.options.run;
        for run in [given.clone()]
            .into_iter()
            .chain((2..10_000).map(|n| format!("{given}.{n}")))
        {
            if self.send(
                run.clone(),
                Push {
                    is_final: true,
                    ..Push::default()
                },
            )? {
                return Ok(run);
            }
        }
        bail!("the run {given:?} exists; name a new one")
    }

    /// Sends a push. It gives false if the daemon already has this sequence of the rank, or a
    /// higher one.
    fn send(&self, run: String, values: Push) -> anyhow::Result<bool> {
        let Options {
            app,
            rank,
            gpu,
            url,
            token_file,
            ..
        } = &self.options;
        ensure!(
            url.starts_with("http://"),
            "write the address as http://HOST:PORT"
        );
        let push = Push {
            app: as_name(app),
            run,
            rank: *rank,
            gpu: gpu.clone(),
            ..values
        };
        let url = format!("{}/api/v1/statistics", url.trim_end_matches('/'));
        let mut request = self.agent.post(url).content_type("application/json");
        if let Some(file) = token_file {
            let token = read_token(file).with_context(|| format!("cannot read {file:?}"))?;
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut response = request.send(serde_json::to_vec(&push)?)?;
        let answer = response
            .body_mut()
            .with_config()
            .limit(4096)
            .read_to_string()?;
        ensure!(response.status() == 200, "{} {answer}", response.status());
        Ok(serde_json::from_str::<serde_json::Value>(&answer)?["counted"] == true)
    }
}
