//! Reads the GPUs once, through a child of its own and within a time limit.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use super::gpu_state::merge;
use super::inventory::Inventory;
use crate::child::{self, Child, Received};
use crate::model::catalogue::readings::XID_ERRORS;
use crate::model::{Frame, Gpu, Moment, Occupancy, Sample, Source};
use crate::probe::kernel::kmsg::KernelLog;
use crate::probe::kernel::pci::RootFs;
use crate::probe::protocol::{Gap, GpuMessage, Message, Report, Request};
use crate::probe::{Failure, Group, Options, PciGpu};

pub const HUNG: &str =
    "it does not answer; look for NVRM lines in `dmesg`, then reset the GPU or reboot";

#[derive(Debug)]
pub struct Survey {
    /// The GPUs that this process may use are listed by index, even if they are hung or lost.
    pub gpus: Vec<GpuSurvey>,
    /// NVML counts these indices, but this process may not open them.
    pub denied: Vec<u32>,
    /// These GPUs are on the PCI bus, but NVML does not list them.
    pub unlisted: Vec<PciGpu>,
    /// The error says why the kernel log cannot be read, if it was asked for.
    pub kernel_log: Option<io::Error>,
}

#[derive(Debug)]
pub struct GpuSurvey {
    pub gpu: Gpu,
    /// If the GPU is hung or lost, the text gives the cause and the remedy.
    pub trouble: Option<String>,
    pub occupancy: Occupancy,
    pub readings: Option<Frame>,
    pub gaps: Vec<(Group, Gap)>,
    /// One of the rarely read groups did not answer in time.
    pub stalled: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SurveyError {
    #[error("{0}")]
    Refused(String),
    #[error("the NVIDIA driver does not answer; look for NVRM lines in `dmesg`, then reboot")]
    Silent,
    #[error("NVML crashed{}; `gpuvitals doctor` finds the readings that cause it", .0.map(|status| format!(" ({status})")).unwrap_or_default())]
    Crashed(Option<ExitStatus>),
    #[error(
        "cannot start the probe process: {0}; check that /proc is mounted and the process limit"
    )]
    Spawn(io::Error),
}

impl Survey {
    pub fn inventory(&self) -> Vec<Gpu> {
        self.gpus.iter().map(|seen| seen.gpu.clone()).collect()
    }
}

/// Reads `groups` from every GPU once. It returns before the timeout unless something hangs.
pub fn survey(rootfs: &Path, groups: &[Group], timeout: Duration) -> Result<Survey, SurveyError> {
    let options = Options {
        groups: groups.into(),
        rootfs: rootfs.into(),
        ..Options::default()
    };
    let request = Request {
        options,
        known: Vec::new(),
        survey: true,
    };
    let mut child = spawn(&request, false)?;
    let mut collector = SurveyCollector::new(request);
    let start = Instant::now();
    while !collector.is_complete() {
        match child.listen(timeout.saturating_sub(start.elapsed())) {
            Received::Message(Message::Refused(problem)) => {
                return Err(SurveyError::Refused(problem));
            }
            Received::Message(message) => collector.handle(message),
            Received::Silence => break,
            Received::End => return Err(SurveyError::Crashed(child.stop(Duration::from_secs(1)))),
        }
    }
    collector.finish()
}

/// Starts a probe child. `quiet` keeps a library's banner from filling the log when the child is
/// started again and again.
pub fn spawn(request: &Request, quiet: bool) -> Result<Child<Message>, SurveyError> {
    let mut command = child::own_program("probe");
    // Its threads mostly sleep, and glibc would give each an arena.
    command.env("MALLOC_ARENA_MAX", "2");
    if quiet {
        command.stderr(Stdio::null());
    }
    Child::spawn(command, request).map_err(SurveyError::Spawn)
}

pub fn trouble(failure: Failure) -> String {
    format!("{failure}; {}", failure.remedy())
}

/// A collector builds a [`Survey`] from a child's messages.
#[derive(Debug)]
pub struct SurveyCollector {
    request: Request,
    inventory: Inventory,
    answers: BTreeMap<u32, Answer>,
}

#[derive(Debug, Default)]
struct Answer {
    down: Option<Failure>,
    tick: Option<Moment>,
    occupancy: Option<Occupancy>,
    listening: bool,
    samples: BTreeMap<Group, Vec<Sample>>,
    gaps: Vec<(Group, Gap)>,
}

impl SurveyCollector {
    pub fn new(request: Request) -> Self {
        Self {
            request,
            inventory: Inventory::default(),
            answers: BTreeMap::new(),
        }
    }

    pub fn handle(&mut self, message: Message) {
        self.inventory.handle(&message);
        let Message::Gpu(index, message) = message else {
            return;
        };
        let answer = self.answers.entry(index).or_default();
        match message {
            GpuMessage::Down(failure) => answer.down = Some(failure),
            GpuMessage::Resting { at, .. } => answer.tick = Some(at),
            GpuMessage::Tick(at, reports) => {
                answer.tick = Some(at);
                answer.add(reports);
            }
            GpuMessage::Slow(_, reports, occupancy) => {
                answer.occupancy = Some(occupancy);
                answer.add(reports);
            }
            GpuMessage::Listening(outcome) => {
                answer.listening = true;
                let gap = |failure| {
                    (
                        Group::Xid,
                        Gap {
                            reading: XID_ERRORS.name.into(),
                            failure,
                        },
                    )
                };
                answer.gaps.extend(outcome.err().map(gap));
            }
            GpuMessage::Identified(_) | GpuMessage::Xid(_) => {}
        }
    }

    pub fn is_complete(&self) -> bool {
        let listens = self.request.options.groups.contains(&Group::Xid);
        let done = |answer: &Answer| {
            let read = answer.tick.is_some() && answer.occupancy.is_some();
            answer.down.is_some() || read && answer.listening == listens
        };
        let mut wanted = self
            .inventory
            .identified()
            .filter(|gpu| self.request.wants(gpu));
        self.inventory.is_complete()
            && wanted.all(|gpu| self.answers.get(&gpu.index).is_some_and(done))
    }

    pub fn finish(mut self) -> Result<Survey, SurveyError> {
        if !self.inventory.is_attached() {
            return Err(SurveyError::Silent);
        }
        let all = self
            .inventory
            .identified()
            .cloned()
            .chain(self.inventory.unidentified());
        let mut gpus: Vec<GpuSurvey> = all
            .map(|gpu| self.answers.remove(&gpu.index).unwrap_or_default().of(gpu))
            .collect();
        gpus.sort_by_key(|seen| seen.gpu.index);
        let logged = self.request.options.groups.contains(&Group::KernelLog);
        Ok(Survey {
            gpus,
            denied: self.inventory.denied(),
            unlisted: self.inventory.unlisted().into_iter().cloned().collect(),
            kernel_log: logged
                .then(|| KernelLog::open(&RootFs::new(&self.request.options.rootfs)).err())
                .flatten(),
        })
    }
}

impl Answer {
    fn add(&mut self, reports: Vec<Report>) {
        for report in reports {
            self.samples.insert(report.group, report.samples);
            self.gaps
                .extend(report.gaps.into_iter().map(|gap| (report.group, gap)));
        }
    }

    fn of(mut self, gpu: Gpu) -> GpuSurvey {
        let trouble = match (self.down, self.tick) {
            (Some(failure), _) => Some(trouble(failure)),
            (None, None) => Some(HUNG.into()),
            (None, Some(_)) => None,
        };
        if trouble.is_some() {
            self = Self::default();
        }
        let samples = merge(
            self.samples
                .iter()
                .map(|(group, samples)| (*group, samples)),
        );
        // Another group may have the reading that one of them lacks.
        let elsewhere = |gap: &Gap| {
            let same = |sample: &Sample| sample.metric.name == gap.reading;
            gap.failure.is_absence() && samples.iter().any(same)
        };
        self.gaps.retain(|(_, gap)| !elsewhere(gap));
        self.gaps.sort_by_key(|(group, _)| *group);
        GpuSurvey {
            stalled: trouble.is_none() && self.occupancy.is_none(),
            trouble,
            occupancy: self.occupancy.unwrap_or_default(),
            readings: self.tick.map(|at| Frame {
                source: Source::Readings,
                gpu: Some(gpu.uuid.clone()),
                at,
                samples,
            }),
            gaps: self.gaps,
            gpu,
        }
    }
}
