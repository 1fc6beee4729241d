//! Counts what an application does with its GPU, under the fields of SystemDS's `GPUStatistics`.
//!
//! Any thread may count, and counting uses only atomics. The one lock guards the list of
//! instructions. It is held briefly to find an instruction's timer, to reset, and to copy the
//! values for a push or a summary, but never while a push is sent.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::counter::{Counter, Since, Timer};
use crate::push::{
    Amount, GpuField, Group, Instruction, OTHER_INSTRUCTIONS, Push, Quantity, Summary, as_name,
    limits,
};

const FIELDS: usize = GpuField::ALL.len();

/// Each `…Time` field maps to the position of its `…Count`, if it has one.
static COUNT_OF: LazyLock<[Option<usize>; FIELDS]> = LazyLock::new(|| {
    std::array::from_fn(|time| {
        let activity = GpuField::FIELDS[time].name.strip_suffix("Time")?;
        let mut fields = GpuField::FIELDS.iter();
        fields.position(|field| field.name.strip_suffix("Count") == Some(activity))
    })
});

/// Any thread may add to these counters without a lock. `Display` prints a summary.
#[derive(Debug)]
pub struct GpuStatistics {
    fields: [Counter; FIELDS],
    instructions: Mutex<BTreeMap<String, InstructionTimer>>,
}

impl Default for GpuStatistics {
    fn default() -> Self {
        Self {
            fields: std::array::from_fn(|_| Counter::default()),
            instructions: Mutex::default(),
        }
    }
}

impl GpuStatistics {
    /// Adds a count, or nanoseconds to a `…Time` field.
    #[inline]
    pub fn add(&self, field: GpuField, amount: u64) {
        self.fields[field as usize].add(amount);
    }

    /// Times a scope into a `…Time` field, and counts it in the matching `…Count` if there is one.
    #[inline]
    pub fn timer(&self, time: GpuField) -> Timer<'_> {
        debug_assert_eq!(
            GpuField::FIELDS[time as usize].quantity,
            Quantity::Time,
            "{time:?} is no time"
        );
        let count = COUNT_OF[time as usize].map(|count| &self.fields[count]);
        Timer::start(&self.fields[time as usize], count)
    }

    /// Gives the timer of one instruction. Finding it takes a lock and using it takes none, so keep
    /// it.
    pub fn instruction(&self, name: &str) -> InstructionTimer {
        let (mut name, mut known) = (as_name(name), self.instructions());
        if known.len() >= limits::INSTRUCTIONS - 1 && !known.contains_key(&name) {
            name = OTHER_INSTRUCTIONS.into();
        }
        known.entry(name).or_default().clone()
    }

    /// Gives the value since the last reset.
    pub fn get(&self, field: GpuField) -> u64 {
        self.fields[field as usize].get(Since::Reset)
    }

    /// Starts [`Self::get`] and the summary from 0. A reporter still sends the whole run's values.
    pub fn reset(&self) {
        self.fields.iter().for_each(Counter::reset);
        for InstructionTimer(counters) in self.instructions().values() {
            counters.calls.reset();
            counters.time.reset();
        }
    }

    /// Puts the values into a push. A field that is still 0 is left out, since the application may
    /// not measure it.
    pub(super) fn fill(&self, push: &mut Push, since: Since) {
        let values = GpuField::ALL.iter().zip(&self.fields);
        let values = values.map(|(&field, counter)| (field, counter.get(since) as f64));
        push.gpu_statistics = values.filter(|&(_, value)| value > 0.0).collect();
        let known = self.instructions();
        let instructions = known.iter().map(|(name, timer)| Instruction {
            name: name.clone(),
            count: Amount(timer.0.calls.get(since) as f64),
            seconds: Amount(timer.0.time.seconds(since)),
        });
        push.instructions = instructions.filter(|each| each.count.0 > 0.0).collect();
    }

    fn instructions(&self) -> MutexGuard<'_, BTreeMap<String, InstructionTimer>> {
        self.instructions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for GpuStatistics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut push = Push::default();
        self.fill(&mut push, Since::Reset);
        let summary = Summary::of(&[push]);
        write!(f, "GPU statistics")?;
        for (field, value) in summary.gpu_statistics.in_base_units() {
            match field.quantity {
                Quantity::Time => write!(f, "\n  {:<34}{value:>12.6} s", field.name)?,
                _ => write!(f, "\n  {:<34}{value:>12}", field.name)?,
            }
        }
        if !summary.instructions.is_empty() {
            write!(f, "\nSlowest instructions")?;
        }
        for Instruction {
            name,
            count,
            seconds,
        } in summary.instructions.iter().take(10)
        {
            write!(
                f,
                "\n  {name:<34}{:>12.6} s {:>10} calls",
                seconds.0, count.0
            )?;
        }
        Ok(())
    }
}

/// An instruction's timer counts its calls and its time. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct InstructionTimer(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    calls: Counter,
    time: Counter,
}

impl InstructionTimer {
    /// Times a scope as one call.
    #[inline]
    pub fn start(&self) -> Timer<'_> {
        Timer::start(&self.0.time, Some(&self.0.calls))
    }

    /// Counts one call that was timed elsewhere, as by CUDA events.
    #[inline]
    pub fn add(&self, time: Duration) {
        self.0.time.add_time(time);
        self.0.calls.add(1);
    }
}
