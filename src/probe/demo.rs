//! Simulates eight GPUs under changing load. No value here was measured.

use std::f64::consts::TAU;
use std::sync::mpsc::{Receiver, RecvTimeoutError};

use super::group::{next_tick, on_grid};
use super::parent::recorder::frame;
use super::parent::xid_counts::Xids;
use super::{Options, Order};
use crate::model::catalogue::readings::*;
use crate::model::{
    Clock, DriverState, Gpu, Occupancy, Process, Record, Sample, Sink, Source, SystemClock,
};

const MEMORY: f64 = 80.0 * GIB;
const RESERVED: f64 = 0.5 * GIB;
const GIB: f64 = (1u64 << 30) as f64;

pub fn gpus() -> Vec<Gpu> {
    let gpu = |index| Gpu {
        index,
        uuid: format!("GPU-demo-{index}").as_str().into(),
        name: "Demo GPU (simulated)".into(),
        driver_version: "demo".into(),
        pci_bus_id: Some(format!("00000000:{:02X}:00.0", 0x10 * (index + 1))),
        minor: Some(index),
    };
    (0..8).map(gpu).collect()
}

pub(super) fn run(options: &Options, sink: &Sink, orders: &Receiver<Order>) {
    let mut chosen = gpus();
    chosen.retain(|gpu| options.selection.contains(gpu));
    sink(Record::Inventory(chosen.clone()));
    let mut xids = Xids::default();
    xids.listening = true;
    let mut at = SystemClock.now();
    for gpu in &chosen {
        sink(frame(Source::Probe, Some(&gpu.uuid), at, xids.samples()));
    }
    sink(Record::Driver(DriverState::Up));
    let mut models = vec![Model::default(); chosen.len()];
    loop {
        for (gpu, model) in chosen.iter().zip(&mut models) {
            let (load, memory) = work(gpu.index, at.wall.as_seconds());
            let samples = model.step(load, memory, options.interval.as_secs_f64());
            sink(frame(Source::Readings, Some(&gpu.uuid), at, samples));
            let occupancy = Occupancy {
                processes: Some(processes(gpu.index, load, memory)),
                mig: Some(false),
                exclusive: Some(false),
                display: Some(false),
                suspended: false,
            };
            sink(Record::Occupancy {
                gpu: gpu.uuid.clone(),
                at,
                occupancy,
            });
        }
        loop {
            match orders.recv_timeout(next_tick(SystemClock.now(), options.interval)) {
                Err(RecvTimeoutError::Timeout) => break,
                Ok(Order::Release | Order::Attach) => {}
                Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
        at = on_grid(SystemClock.now(), options.interval);
    }
}

/// Gives a GPU's load and its memory in use. Four GPUs train and pause for checkpoints, two serve
/// requests, one runs short jobs, and one is idle.
fn work(index: u32, time: f64) -> (f64, f64) {
    let wave = |period: f64| (TAU * time / period + f64::from(index)).sin();
    let (load, share) = match index {
        0..=3 if time % 90.0 < 8.0 => (0.08, 0.88),
        0..=3 => (0.95 + 0.04 * wave(7.3), 0.88),
        4 | 5 => (0.45 + 0.25 * wave(240.0) + 0.15 * wave(11.7), 0.6),
        6 if time % 50.0 < 20.0 => (0.8 + 0.1 * wave(3.1), 0.25),
        _ => (0.0, 0.0),
    };
    (load, share * MEMORY)
}

/// Gives a GPU's processes, which the demo's workloads recognise by their ids. Two of them share
/// GPU 5.
fn processes(index: u32, load: f64, memory: f64) -> Vec<Process> {
    let shares: &[f64] = match index {
        _ if memory == 0.0 => &[],
        5 => &[0.7, 0.3],
        _ => &[1.0],
    };
    let process = |(pid, share): (u32, &f64)| Process {
        pid,
        memory_bytes: Some((memory * share) as u64),
        gpu_instance: None,
        utilization_percent: Some((load * share * 100.0).round() as u32),
    };
    (100 * index + 1..).zip(shares).map(process).collect()
}

#[derive(Clone, Default)]
struct Model {
    /// The heat follows the load with a delay, as a heat sink does.
    heat: Option<f64>,
    joules: f64,
    link_bytes: f64,
    capped_seconds: f64,
}

impl Model {
    fn step(&mut self, load: f64, used: f64, seconds: f64) -> Vec<Sample> {
        let heat = self.heat.get_or_insert(load);
        *heat += (load - *heat) * (1.0 - (-seconds / 20.0).exp());
        let temperature = (32.0 + 42.0 * *heat).round();
        let watts = (700.0 + 6300.0 * load).round() / 10.0;
        let capped = f64::from(load > 0.97);
        let traffic = (load * load * 4e10).round();
        self.joules += watts * seconds;
        self.link_bytes += (traffic * seconds / 2.0).round();
        self.capped_seconds += capped * seconds;
        let share = |factor: f64| (load * factor * 100.0).round() / 100.0;
        let plain = [
            (&UTILIZATION, share(1.0)),
            (&MEMORY_UTILIZATION, share(0.55)),
            (&ENGINE_ACTIVITY, share(0.98)),
            (&SM_ACTIVITY, share(0.85)),
            (&SM_OCCUPANCY, share(0.35)),
            (&TENSOR_ACTIVITY, share(0.6 * load)),
            (&DRAM_ACTIVITY, share(0.45)),
            (&MEMORY_USED, used.round()),
            (&MEMORY_FREE, MEMORY - RESERVED - used.round()),
            (&MEMORY_RESERVED, RESERVED),
            (&MEMORY_TOTAL, MEMORY),
            (&TEMPERATURE, temperature),
            (&MEMORY_TEMPERATURE, temperature + 6.0),
            (&POWER, watts),
            (&POWER_LIMIT, 700.0),
            (&ENERGY, (self.joules * 1e3).round() / 1e3),
            (&SM_CLOCK, if load > 0.0 { 2e9 - capped * 2e8 } else { 3e8 }),
            (&SM_CLOCK_MAX, 2e9),
            (&MEMORY_CLOCK, 2.6e9),
            (&PCIE_TRANSMIT, share(1.0) * 2e8),
            (&PCIE_RECEIVE, share(1.0) * 2e9),
            (&PCIE_REPLAYS, 0.0),
            (&PCIE_WIDTH, 16.0),
            (&PCIE_WIDTH_MAX, 16.0),
            (&REMAP_FAILED, 0.0),
            (&NVLINK_THROUGHPUT, traffic),
        ];
        let labelled = [
            (&THROTTLED, "idle", f64::from(load == 0.0)),
            (&THROTTLED, "sw_power_cap", capped),
            (&THROTTLED_SECONDS, "sw_power_cap", self.capped_seconds),
            (&ECC_ERRORS, "correctable", 0.0),
            (&ECC_ERRORS, "uncorrectable", 0.0),
            (&NVLINK_UP, "0", 1.0),
            (&NVLINK_TRANSMIT, "0", self.link_bytes),
            (&NVLINK_RECEIVE, "0", self.link_bytes),
        ];
        let plain = plain.map(|(metric, value)| Sample::new(metric, value));
        let labelled = labelled
            .map(|(metric, label, value)| Sample::labelled(metric, vec![label.into()], value));
        plain.into_iter().chain(labelled).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_changes_and_every_value_is_plausible() {
        for index in 0..7 {
            let mut model = Model::default();
            let mut loads = Vec::new();
            for second in 0..300 {
                let (load, memory) = work(index, 1.8e9 + f64::from(second));
                for sample in model.step(load, memory, 1.0) {
                    assert!(sample.metric.is_plausible(sample.value), "{sample:?}");
                }
                loads.push(load);
            }
            loads.sort_by(f64::total_cmp);
            assert!(loads[299] - loads[0] > 0.5, "GPU {index}");
        }
    }
}
