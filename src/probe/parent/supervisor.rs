//! Keeps one probe child running.
//!
//! A child with a hung or lost GPU is not simply replaced. It may be the last process that can read
//! the others, and one that is stuck in the driver cannot be killed. So a second child makes a
//! survey first, and the probe is started afresh only if that would gain something.
//!
//! All of this runs on the probe's one thread, and every wait for a child has a time limit.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};

use super::recorder::Recorder;
use super::survey::{Survey, SurveyCollector, SurveyError, spawn};
use crate::child::{Child, Received};
use crate::model::{Clock, DriverState, Sink, SystemClock};
use crate::probe::delta::DeltaCodec;
use crate::probe::kernel::kmsg::KernelLog;
use crate::probe::kernel::pci::{LOCKED_OUT, RootFs};
use crate::probe::protocol::{Message, Request};
use crate::probe::{Group, Options, Order};

/// The loop waits this long for a message before it looks for an order again.
const STEP: Duration = Duration::from_millis(250);
const TICK_EVERY: Duration = Duration::from_secs(1);
/// NVML gets this long to start, which takes seconds for each GPU without persistence mode.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const SURVEY_TIMEOUT: Duration = Duration::from_secs(30);
/// No child is started while this many cannot be killed.
const MOST_STUCK: usize = 2;

const RELEASED: &str = "the driver was released on request; send SIGUSR2 to attach again";
const RELEASING: &str =
    "the driver is being released; if this lasts, a probe process is stuck in it";
const STUCK: &str = "probe processes are stuck in the NVIDIA driver; reboot the host";

struct Supervisor {
    options: Options,
    rootfs: RootFs,
    recorder: Recorder,
    delta: DeltaCodec,
    /// The probe child is kept with the time of its start.
    probe: Option<(Child<Message>, Instant)>,
    /// The survey child is kept with the time at which its answers are judged.
    survey: Option<(Child<Message>, Instant, SurveyCollector)>,
    /// These children were killed, but are not yet gone.
    stuck: Vec<Child<Message>>,
    restart_backoff: Backoff,
    survey_backoff: Backoff,
    released: bool,
    refused: bool,
    had_access: bool,
}

struct Backoff {
    least: Duration,
    most: Duration,
    wait: Duration,
    due: Instant,
}

pub fn run(options: Options, sink: Sink, orders: &Receiver<Order>) {
    let rootfs = RootFs::new(&options.rootfs);
    // Without the right to read the kernel log, XIDs come from NVML alone, and `doctor` says so.
    let wanted = options.groups.contains(&Group::KernelLog);
    let mut log = wanted.then(|| KernelLog::open(&rootfs).ok()).flatten();
    let mut supervisor = Supervisor {
        recorder: Recorder::new(options.clone(), sink),
        delta: DeltaCodec::default(),
        options,
        rootfs,
        probe: None,
        survey: None,
        stuck: Vec::new(),
        restart_backoff: Backoff::new(STEP, Duration::from_secs(5)),
        survey_backoff: Backoff::new(Duration::from_secs(3), Duration::from_secs(120)),
        released: false,
        refused: false,
        had_access: false,
    };
    supervisor.start_probe();
    let mut last_tick = Instant::now();
    loop {
        match orders.try_recv() {
            Ok(Order::Stop) | Err(TryRecvError::Disconnected) => return,
            Ok(Order::Release) => supervisor.release(),
            Ok(Order::Attach) => supervisor.attach(),
            Err(TryRecvError::Empty) => supervisor.listen(),
        }
        if last_tick.elapsed() >= TICK_EVERY.min(supervisor.options.interval) {
            last_tick = Instant::now();
            for logged in log.iter_mut().flat_map(KernelLog::poll) {
                supervisor.recorder.logged(&logged, SystemClock.now());
            }
            supervisor.tick();
        }
    }
}

impl Supervisor {
    fn release(&mut self) {
        self.released = true;
        self.stop_survey();
        self.stop_probe();
    }

    fn attach(&mut self) {
        if std::mem::take(&mut self.released) {
            self.recorder.forget_gone_gpus();
            self.restart_backoff.reset();
        }
    }

    fn listen(&mut self) {
        let Some((child, _)) = &mut self.probe else {
            thread::sleep(STEP);
            return self.start_probe();
        };
        match child.listen(STEP) {
            Received::Silence => {}
            Received::Message(Message::Refused(problem)) => {
                self.refused = true;
                self.stop_probe();
                self.report(problem);
            }
            Received::Message(mut message) => {
                self.refused = false;
                if let Message::Gpu(index, message) = &mut message {
                    self.delta.restore(*index, message);
                }
                self.recorder.handle(message, SystemClock.now());
            }
            Received::End => {
                let problem = SurveyError::Crashed(child.stop(STEP)).to_string();
                self.stop_probe();
                self.recorder.crashed(problem, SystemClock.now());
            }
        }
    }

    fn tick(&mut self) {
        self.recorder.tick(SystemClock.now());
        self.stuck
            .retain_mut(|child| child.stop(Duration::ZERO).is_none());
        if self.released {
            return self.report(if self.stuck.is_empty() {
                RELEASED
            } else {
                RELEASING
            });
        }
        let age = self.probe.as_ref().map(|(_, started)| started.elapsed());
        let overdue = age.is_some_and(|age| age > START_TIMEOUT);
        if overdue && !self.recorder.is_attached() {
            self.report(SurveyError::Silent);
        }
        if self.options.exit_when_denied && !self.had_access {
            self.had_access = self.recorder.is_attached() && !self.rootfs.is_locked_out();
        }
        if !self.recorder.is_troubled() {
            self.stop_survey();
            self.survey_backoff.reset_when_quiet();
        } else if self.had_access && self.rootfs.is_locked_out() {
            tracing::error!("shutting down: {LOCKED_OUT}");
            self.had_access = false;
            // A process may always signal itself.
            let _ = kill_process(getpid(), Signal::TERM);
        } else if self.survey.is_some() {
            self.follow_survey();
        } else if (overdue || self.recorder.is_attached())
            && self.stuck.is_empty()
            && self.survey_backoff.is_due()
        {
            let request = self.request(true);
            let child = spawn(&request, true).ok();
            self.survey = child.map(|child| {
                (
                    child,
                    Instant::now() + SURVEY_TIMEOUT,
                    SurveyCollector::new(request),
                )
            });
            self.survey_backoff.defer();
        }
    }

    fn start_probe(&mut self) {
        if self.released || !self.restart_backoff.is_due() {
            return;
        }
        if self.stuck.len() >= MOST_STUCK {
            return self.report(STUCK);
        }
        match spawn(&self.request(false), self.refused) {
            Ok(child) => self.probe = Some((child, Instant::now())),
            Err(error) => self.report(error),
        }
        self.restart_backoff.defer();
        self.survey_backoff.due = self
            .survey_backoff
            .due
            .max(Instant::now() + self.survey_backoff.least);
    }

    fn follow_survey(&mut self) {
        let Some((child, deadline, collector)) = &mut self.survey else {
            return;
        };
        let ended = loop {
            // A short wait lets a child whose pipe was full go on.
            match child.listen(Duration::from_millis(5)) {
                Received::Message(Message::Refused(problem)) => {
                    break Some(SurveyError::Refused(problem));
                }
                Received::Message(message) => collector.handle(message),
                Received::End => break Some(SurveyError::Crashed(None)),
                Received::Silence if Instant::now() >= *deadline => break None,
                Received::Silence => {
                    if collector.is_complete() {
                        // A GPU that has just come back gets two ticks to answer the probe too.
                        let grace = self.options.interval.min(TICK_EVERY) * 2;
                        *deadline = (*deadline).min(Instant::now() + grace);
                    }
                    return;
                }
            }
        };
        let Some(collector) = self.stop_survey() else {
            return;
        };
        let reads_no_gpu = !self
            .recorder
            .published_gpus()
            .iter()
            .any(|gpu| self.recorder.is_up(&gpu.uuid));
        let replace = match ended.map_or_else(|| collector.finish(), Err) {
            Ok(survey) => !self.recorder.is_attached() || self.is_better(&survey),
            // The next child will be refused too, and give the reason.
            Err(SurveyError::Refused(_)) => reads_no_gpu,
            Err(_) => false,
        };
        if replace {
            self.stop_probe();
        }
    }

    /// Tells whether the survey read all the GPUs that the probe reads, and found more.
    fn is_better(&self, survey: &Survey) -> bool {
        let read = survey.gpus.iter().filter(|seen| seen.trouble.is_none());
        let (kept, gained): (Vec<_>, Vec<_>) =
            read.partition(|seen| self.recorder.is_up(&seen.gpu.uuid));
        let ours = self
            .recorder
            .published_gpus()
            .iter()
            .filter(|gpu| self.recorder.is_up(&gpu.uuid));
        let expected = survey
            .unlisted
            .iter()
            .filter(|pci_gpu| pci_gpu.binding.is_expected());
        kept.len() == ours.count()
            && (!gained.is_empty() || expected.count() < self.recorder.missing())
    }

    fn request(&self, survey: bool) -> Request {
        let known = self
            .recorder
            .published_gpus()
            .iter()
            .map(|gpu| gpu.uuid.clone());
        Request {
            options: self.options.clone(),
            known: known.collect(),
            survey,
        }
    }

    fn stop_probe(&mut self) {
        if let Some((child, started)) = self.probe.take() {
            if started.elapsed() > START_TIMEOUT {
                self.restart_backoff.reset();
            }
            self.kill_or_park(child);
            self.recorder.detach();
        }
    }

    fn stop_survey(&mut self) -> Option<SurveyCollector> {
        let (child, _, collector) = self.survey.take()?;
        self.kill_or_park(child);
        Some(collector)
    }

    fn kill_or_park(&mut self, mut child: Child<Message>) {
        if child.stop(STEP).is_none() {
            self.stuck.push(child);
        }
    }

    fn report(&mut self, problem: impl ToString) {
        let problem = problem.to_string();
        self.recorder.set_driver(DriverState::Down { problem });
    }
}

impl Backoff {
    fn new(least: Duration, most: Duration) -> Self {
        Self {
            least,
            most,
            wait: least,
            due: Instant::now(),
        }
    }

    fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    fn defer(&mut self) {
        self.due = Instant::now() + self.wait;
        self.wait = (self.wait * 2).min(self.most);
    }

    fn reset(&mut self) {
        *self = Self::new(self.least, self.most);
    }

    /// Resets the wait once all has been well for as long as the present wait.
    fn reset_when_quiet(&mut self) {
        if Instant::now() >= self.due + self.wait {
            self.reset();
        }
    }
}
