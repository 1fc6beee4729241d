//! Adds up all the runs of one application, and makes its series.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::run::{Rank, Run};
use super::{
    CopyField, DistributedField, Field, GpuField, Instruction, OTHER_INSTRUCTIONS, Push, Values,
    limits, raise, summary,
};
use crate::model::catalogue::apps as metrics;
use crate::model::{Metric, Moment, Sample, catalogue};

/// Gives the catalogue's row for a field of a push.
pub fn metric_of(field: &Field) -> &'static Metric {
    catalogue::find(field.metric).expect("a test holds the fields to the catalogue")
}

#[derive(Debug, Default)]
pub(super) struct App {
    pub totals: Totals,
    pub runs: HashMap<String, Run>,
    pub pushed_at: Moment,
}

#[derive(Debug, Default)]
pub(super) struct Totals {
    gpu_statistics: Values<GpuField>,
    copies: Values<CopyField>,
    distributed: Values<DistributedField>,
    /// Each instruction has its number of calls and its seconds.
    instructions: BTreeMap<String, (f64, f64)>,
}

impl Totals {
    /// Moves `rank` on to `push`, and counts what it gained.
    pub fn advance(&mut self, rank: &mut Rank, push: &Push) {
        let last = &mut rank.last;
        last.sequence = push.sequence;
        last.is_final = push.is_final;
        last.gpu = push.gpu.clone().or(last.gpu.take());
        last.gpu_statistics
            .advance(&push.gpu_statistics, &mut self.gpu_statistics);
        last.copies.advance(&push.copies, &mut self.copies);
        last.distributed
            .advance(&push.distributed, &mut self.distributed);
        last.allocator
            .advance(&push.allocator, &mut Values::default());
        for newer in &push.instructions {
            let position = rank.instruction(&newer.name).unwrap_or_else(|position| {
                let unused = Instruction {
                    name: newer.name.clone(),
                    ..Instruction::default()
                };
                rank.last.instructions.insert(position, unused);
                position
            });
            let own = &mut rank.last.instructions[position];
            let (calls, seconds) = self.instruction(&newer.name);
            raise(&mut own.count.0, newer.count.0, calls);
            raise(&mut own.seconds.0, newer.seconds.0, seconds);
        }
    }

    fn instruction(&mut self, name: &str) -> &mut (f64, f64) {
        let known = &mut self.instructions;
        let has_room = known.len() < limits::INSTRUCTIONS || known.contains_key(name);
        let name = if has_room { name } else { OTHER_INSTRUCTIONS };
        known.entry(name.to_owned()).or_default()
    }
}

impl App {
    pub fn running(&self) -> impl Iterator<Item = &Rank> {
        let ranks = self.runs.values().flat_map(|run| run.ranks.values());
        ranks.filter(|rank| !rank.ended)
    }

    pub fn add_samples(&self, name: &str, samples: &mut Vec<Sample>) {
        let mut add = |metric, label: Option<Cow<'static, str>>, value| {
            let labels = [name.to_owned().into()].into_iter().chain(label);
            samples.push(Sample::labelled(metric, labels.collect(), value));
        };
        add(&metrics::RANKS, None, self.running().count() as f64);

        let mut allocators = Values::default();
        for rank in self.running() {
            allocators.add_all(&rank.last.allocator);
        }
        let distributed = self.totals.distributed.in_base_units();
        let fields = (self.totals.gpu_statistics.in_base_units())
            .chain(self.totals.copies.in_base_units())
            .chain(distributed.filter(|(field, _)| field.is_counter))
            .chain(allocators.in_base_units());
        for (field, value) in fields {
            add(metric_of(field), field.label.map(Cow::Borrowed), value);
        }

        let distributed_runs = self.runs.values().filter(|run| run.is_distributed());
        if let Some(run) = distributed_runs.max_by_key(|run| run.order) {
            if let Some(efficiency) = summary::parallel_efficiency(run.pushes()) {
                add(&metrics::EFFICIENCY, None, efficiency);
            }
            if let Some(balance) = summary::load_balance(run.pushes()) {
                add(&metrics::LOAD_BALANCE, None, balance);
            }
        }

        for (instruction, &(calls, seconds)) in &self.totals.instructions {
            let label = || Some(instruction.clone().into());
            add(&metrics::INSTRUCTION_CALLS, label(), calls);
            add(&metrics::INSTRUCTION_TIME, label(), seconds);
        }
    }
}
