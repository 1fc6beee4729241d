//! Turns one rank's counters into a push.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cpp_demangle::{DemangleOptions, Symbol};

use super::counters::Operation::*;
use super::counters::{Counters, Total};
use crate::apps::{
    Amount, CopyField, DistributedField, GpuField, Instruction, OTHER_INSTRUCTIONS, Push, as_name,
    limits,
};
use crate::model::Uuid;

pub struct Rank {
    counters: &'static Counters,
    /// Each kernel in the counters is pushed under its name here. That never changes, since the
    /// daemon would count a kernel's time again under a second name.
    names: BTreeMap<usize, String>,
}

fn value(counter: &AtomicU64) -> f64 {
    counter.load(Relaxed) as f64
}

fn seconds(total: &Total) -> f64 {
    value(&total.nanoseconds) / 1e9
}

impl Rank {
    pub fn new(counters: &'static Counters) -> Self {
        let names = BTreeMap::new();
        Self { counters, names }
    }

    pub fn gpu(&self) -> Option<Uuid> {
        let [high, low] = self.counters.gpu.each_ref().map(|half| half.load(Relaxed));
        let digits = format!("{high:016x}{low:016x}");
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
        (low != 0).then(|| format!("GPU-{}", groups.join("-")).as_str().into())
    }

    pub fn push(&mut self) -> Push {
        use GpuField::*;
        let counters = self.counters;
        let mut push = Push {
            is_final: counters.processes.load(Relaxed) == 0,
            instructions: self.instructions(),
            ..Push::default()
        };
        for (operation, count, time) in [
            (Allocation, AllocCount, AllocTime),
            (FailedAllocation, AllocCount, AllocTime),
            (Allocation, AllocSuccessCount, AllocSuccessTime),
            (FailedAllocation, AllocFailedCount, AllocFailedTime),
            (Free, DeAllocCount, DeAllocTime),
            (Memset, MemSet0Count, MemSet0Time),
            (ToDevice, ToDevCount, ToDevTime),
            (FromDevice, FromDevCount, FromDevTime),
        ] {
            let (total, _) = counters.of(operation);
            push.gpu_statistics.add(count, value(&total.count));
            push.gpu_statistics.add(time, value(&total.nanoseconds));
        }
        let (on_device, on_device_bytes) = counters.of(OnDevice);
        push.copies = FromIterator::from_iter([
            (CopyField::ToDeviceBytes, value(&counters.of(ToDevice).1)),
            (
                CopyField::FromDeviceBytes,
                value(&counters.of(FromDevice).1),
            ),
            (CopyField::OnDeviceCount, value(&on_device.count)),
            (CopyField::OnDeviceBytes, value(on_device_bytes)),
            (CopyField::OnDeviceTime, seconds(on_device)),
        ]);
        let collectives = value(&counters.communication.count);
        let kernels = collectives + value(&counters.computation.count);
        let executed = Some(kernels).filter(|&kernels| kernels > 0.0);
        push.gpu_statistics.set(ExecutedInstructions, executed);
        if collectives > 0.0 {
            push.distributed = FromIterator::from_iter([
                (
                    DistributedField::CommunicationTime,
                    seconds(&counters.communication),
                ),
                (
                    DistributedField::ComputationTime,
                    seconds(&counters.computation),
                ),
                (DistributedField::Synchronizations, collectives),
            ]);
        }
        push
    }

    fn instructions(&mut self) -> Vec<Instruction> {
        let kernels = self.counters.kernels();
        let mut new: Vec<usize> = (0..kernels.len()).collect();
        new.retain(|position| !self.names.contains_key(position));
        // If names run out, the slowest kernels are the ones to get them.
        new.sort_by_key(|&position| !kernels[position].total.nanoseconds.load(Relaxed));
        let mut taken: BTreeSet<String> = self.names.values().cloned().collect();
        for position in new {
            let mangled = kernels[position].name();
            if !mangled.is_empty() {
                let mut name = readable(&mangled);
                if taken.len() >= limits::INSTRUCTIONS - 1 && !taken.contains(&name) {
                    name = OTHER_INSTRUCTIONS.into();
                }
                taken.insert(name.clone());
                self.names.insert(position, name);
            }
        }
        let named = self.names.iter();
        let named = named.map(|(&position, name)| (name.as_str(), &kernels[position].total));
        let mut sums = BTreeMap::<&str, (f64, f64)>::new();
        for (name, total) in named.chain([(OTHER_INSTRUCTIONS, &self.counters.unnamed)]) {
            let sum = sums.entry(name).or_default();
            *sum = (sum.0 + value(&total.count), sum.1 + seconds(total));
        }
        let used = sums.into_iter().filter(|(_, (count, _))| *count > 0.0);
        used.map(|(name, (count, seconds))| Instruction {
            name: name.into(),
            count: Amount(count),
            seconds: Amount(seconds),
        })
        .collect()
    }
}

/// Gives a kernel's name as its source has it, without its parameters. PyTorch's namespaces are
/// left out, since they would fill the room that the telling part of a name needs.
fn readable(mangled: &[u8]) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    // A plain name such as `f` would be read as a type.
    let symbol = Symbol::new(mangled)
        .ok()
        .filter(|_| mangled.starts_with(b"_Z"));
    let name = symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok());
    let name = name.unwrap_or_else(|| String::from_utf8_lossy(mangled).into());
    as_name(
        &name
            .replace("at::native::", "")
            .replace("(anonymous namespace)::", ""),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn kernels_get_the_names_of_their_source() {
        for (mangled, name) in [
            ("_Z5saxpyifPfS_", "saxpy"),
            ("_ZN2at6native6reduceILi512EfEEvT0_", "reduce<512, float>"),
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(readable(mangled.as_bytes()), name);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]
        #[test]
        fn any_name_can_be_pushed(mangled in "(_Z)?([NIETSLv_0-9]|.){1,300}") {
            let name = readable(mangled.as_bytes());
            prop_assert_eq!(as_name(&name), name);
        }
    }
}
