//! Holds the claim that keeps other benchmarks off the host, and runs child processes under it
//! until they end, hang or must give way.

use std::time::{Duration, Instant};

use crate::bench::Settings;
use crate::bench::protocol::{Message, Request, Skip, Stop, Work};
use crate::child::{self, Child, Received};
use crate::model::Uuid;
use crate::reservations::{Claim, ClaimGuard, Claims, Holder};

const POLL_EVERY: Duration = Duration::from_millis(25);
/// A killed child gets this long to go, since the driver takes a moment to take a context apart.
const REAPING: Duration = Duration::from_secs(5);

/// An observer follows a run for whoever asked for it, and can end it.
pub trait RunObserver {
    fn handle(&mut self, _message: &Message) {}

    /// Gives a reason to end the run at once, if there is one. It is called many times a second.
    fn abort_reason(&self) -> Option<Skip> {
        None
    }
}

pub struct ActiveRun {
    claims: Claims,
    settings: Settings,
    /// A killed child stays here while the driver has not let go of it. It is dropped before the
    /// claim.
    stuck: Option<Child<Message>>,
    held: ClaimGuard,
    /// The run need not give way to these claims of others.
    tolerated: Vec<Claim>,
}

impl ActiveRun {
    /// Claims `gpus`, unless the host has a benchmark run that is not one of `beside`.
    pub fn take(
        claims: &Claims,
        settings: &Settings,
        gpus: Vec<Uuid>,
        beside: &[Self],
    ) -> Result<Self, Stop> {
        let held = claims.publish(Holder::Benchmark, gpus).map_err(failed)?;
        let mut others = claims.all().map_err(failed)?;
        others.retain(|claim| {
            *claim != held.claim && beside.iter().all(|active| *claim != active.held.claim)
        });
        if others.iter().any(Claim::is_benchmark) {
            return Err(Stop::Skipped(Skip::OtherBenchmark));
        }
        Ok(Self {
            claims: claims.clone(),
            settings: settings.clone(),
            stuck: None,
            held,
            tolerated: if settings.force { others } else { Vec::new() },
        })
    }

    pub fn is_stuck(&mut self) -> bool {
        self.stuck
            .take_if(|child| child.stop(Duration::ZERO).is_some());
        self.stuck.is_some()
    }

    fn give_way(&self, observer: &dyn RunObserver) -> Result<(), Stop> {
        let in_the_way = |claim: &Claim| {
            !claim.is_benchmark()
                && claim.touches(&self.held.claim.gpus)
                && !self.tolerated.contains(claim)
        };
        let reason = match self.claims.all() {
            Err(_) => Some(Skip::Unknown),
            Ok(claims) if claims.iter().any(in_the_way) => Some(Skip::Reserved),
            Ok(_) => observer.abort_reason(),
        };
        reason.map_or(Ok(()), |reason| Err(Stop::Skipped(reason)))
    }

    /// Runs one child process, from its start until it is gone.
    pub fn run(&mut self, work: Work, observer: &mut dyn RunObserver) -> Result<(), Stop> {
        self.give_way(observer)?;
        let request = Request {
            gpus: self.held.claim.gpus.clone(),
            work,
            gives_way: !self.settings.force,
        };
        let mut command = child::own_program("bench-run");
        let visible: Vec<&str> = request.gpus.iter().map(Uuid::as_str).collect();
        command.env("CUDA_VISIBLE_DEVICES", visible.join(","));
        if std::env::var_os("CUDA_CACHE_PATH").is_none() {
            command.env("CUDA_CACHE_PATH", self.settings.data_dir.join("cuda-cache"));
        }
        let mut child = Child::spawn(command, &request)
            .map_err(|error| failed(format!("cannot start the run: {error}")))?;
        let mut last_message = Instant::now();
        let ending = loop {
            let received = child.listen(POLL_EVERY);
            // A wrong result counts even if the run must give way at that moment.
            if let Received::Message(message) = &received {
                observer.handle(message);
            }
            if let Err(stop) = self.give_way(observer) {
                break Some(Err(stop));
            }
            match received {
                Received::Message(Message::Stopped(stop)) => break Some(Err(stop)),
                Received::Message(Message::Finished { .. }) => break Some(Ok(())),
                Received::Message(_) => last_message = Instant::now(),
                Received::Silence if last_message.elapsed() > self.settings.timeout => {
                    break Some(Err(Stop::Hung));
                }
                Received::Silence => {}
                Received::End => break None,
            }
        };
        match child.stop(REAPING) {
            Some(status) => ending.unwrap_or_else(|| Err(Stop::Crashed(status.to_string()))),
            None => {
                self.stuck = Some(child);
                Err(Stop::Hung)
            }
        }
    }
}

fn failed(error: impl ToString) -> Stop {
    Stop::Failed(error.to_string())
}
