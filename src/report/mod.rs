//! Reports what each workload and each application's run did in a period of the history.

mod runs;
mod usage;

pub use runs::Run;
use serde::Serialize;
pub use usage::{Entry, Figures};

use crate::history::{Query, Reader};
use crate::model::Timestamp;

#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// The report lists every workload and every run.
    Everything,
    /// The report shows the workloads of one name, GPU by GPU.
    Workload(&'a str),
    /// The report lists the workloads, perhaps of one name, that held a GPU without using it.
    Idle(Option<&'a str>),
    Runs {
        app: Option<&'a str>,
        run: Option<&'a str>,
    },
}

/// Both lists have the oldest first, except that idle workloads are ranked by their idle time.
#[derive(Serialize)]
pub struct Report {
    pub workloads: Vec<Entry>,
    pub runs: Vec<Run>,
}

impl Report {
    /// Reads a report from the history. Each run keeps its `top` slowest instructions.
    pub fn read(
        reader: &Reader,
        query: &Query,
        subject: Subject,
        top: usize,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let (period, log) = (reader.period(query)?, reader.usage()?);
        let (workloads_named, runs_named) = match subject {
            Subject::Everything => (Some(None), Some([None, None])),
            Subject::Workload(name) => (Some(Some(name)), None),
            Subject::Idle(name) => (Some(name), None),
            Subject::Runs { app, run } => (None, Some([app, run])),
        };
        let (mut workloads, mut runs) = (Vec::new(), Vec::new());
        if let Some(name) = workloads_named {
            workloads = Entry::list(&log.within(&period)?, name);
            workloads.sort_by(|a, b| a.first_seen.total_cmp(&b.first_seen));
        }
        if let Subject::Idle(_) = subject {
            let idle = |entry: &Entry| entry.figures.idle_hours.unwrap_or_default();
            workloads.retain(|entry| !entry.unused_gpus.is_empty());
            workloads.sort_by(|a, b| idle(b).total_cmp(&idle(a)));
        }
        if let Some(names) = runs_named {
            reader.visit_runs(&period, names, |ranks| {
                Run::of(ranks, now, top, &log, &period).map(|run| runs.push(run))
            })?;
            runs.sort_by(|a, b| a.first_seen.total_cmp(&b.first_seen));
        }
        Ok(Self { workloads, runs })
    }
}
