//! Counts one rank's share of a distributed run.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::counter::{Counter, Since, Timer};
use crate::push::DistributedField::*;
use crate::push::{Amount, Push, Summary};

/// Any thread may add to these counters without a lock. `Display` prints the report.
#[derive(Debug)]
pub struct DistributedStats {
    computation: Counter,
    communication: Counter,
    synchronizations: Counter,
    bytes: Counter,
    /// The balance is kept as the bits of an `f64`, and is NaN until it is set.
    load_balance: AtomicU64,
}

impl Default for DistributedStats {
    fn default() -> Self {
        Self {
            computation: Counter::default(),
            communication: Counter::default(),
            synchronizations: Counter::default(),
            bytes: Counter::default(),
            load_balance: f64::NAN.to_bits().into(),
        }
    }
}

impl DistributedStats {
    /// Times a scope as computation.
    pub fn computation(&self) -> Timer<'_> {
        Timer::start(&self.computation, None)
    }

    /// Times a scope as communication, and counts one synchronization.
    pub fn communication(&self, bytes: u64) -> Timer<'_> {
        self.bytes.add(bytes);
        Timer::start(&self.communication, Some(&self.synchronizations))
    }

    /// Adds computation that was timed elsewhere, as by CUDA events.
    pub fn add_computation(&self, time: Duration) {
        self.computation.add_time(time);
    }

    /// Adds one synchronization that was timed elsewhere.
    pub fn add_communication(&self, time: Duration, bytes: u64) {
        self.communication.add_time(time);
        self.synchronizations.add(1);
        self.bytes.add(bytes);
    }

    /// Sets the load balance. Without it, or with a value that is negative or not finite, the
    /// daemon works the balance out from the ranks' computation times.
    pub fn set_load_balance(&self, ratio: f64) {
        self.load_balance.store(ratio.to_bits(), Relaxed);
    }

    /// Gives computation / (computation + communication) since the last reset, once either has
    /// taken time.
    pub fn parallel_efficiency(&self) -> Option<f64> {
        let mut push = Push::default();
        self.fill(&mut push, Since::Reset);
        Summary::of(&[push]).parallel_efficiency
    }

    /// Starts the efficiency and the report from 0. A reporter still sends the whole run's values.
    pub fn reset(&self) {
        self.counters().into_iter().for_each(Counter::reset);
    }

    pub fn report(&self) -> String {
        self.to_string()
    }

    pub(super) fn fill(&self, push: &mut Push, since: Since) {
        if self.counters().iter().any(|counter| counter.get(since) > 0) {
            let values = [
                (ComputationTime, self.computation.seconds(since)),
                (CommunicationTime, self.communication.seconds(since)),
                (Synchronizations, self.synchronizations.get(since) as f64),
                (BytesTransferred, self.bytes.get(since) as f64),
            ];
            push.distributed = values.into_iter().collect();
        }
        push.distributed.set(LoadBalanceRatio, self.load_balance());
    }

    fn load_balance(&self) -> Option<f64> {
        let ratio = f64::from_bits(self.load_balance.load(Relaxed));
        Some(Amount::try_from(ratio).ok()?.0)
    }

    fn counters(&self) -> [&Counter; 4] {
        [
            &self.computation,
            &self.communication,
            &self.synchronizations,
            &self.bytes,
        ]
    }
}

impl fmt::Display for DistributedStats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds = |counter: &Counter| Some(format!("{:.3} s", counter.seconds(Since::Reset)));
        let lines = [
            ("Computation time", seconds(&self.computation)),
            ("Communication time", seconds(&self.communication)),
            (
                "Parallel efficiency",
                self.parallel_efficiency()
                    .map(|ratio| format!("{:.1} %", ratio * 100.0)),
            ),
            (
                "Load balance ratio",
                self.load_balance().map(|ratio| format!("{ratio:.3}")),
            ),
            (
                "Synchronizations",
                Some(self.synchronizations.get(Since::Reset).to_string()),
            ),
            (
                "Data transferred",
                Some(format!("{} bytes", self.bytes.get(Since::Reset))),
            ),
        ];
        write!(f, "Distributed statistics")?;
        for (name, value) in lines {
            write!(f, "\n  {name:<21}{}", value.as_deref().unwrap_or("unknown"))?;
        }
        Ok(())
    }
}
