use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::processes::Owner;
use super::*;
use crate::model::WorkloadKind::{Docker, Job, Pod};
use crate::model::catalogue::readings::*;
use crate::model::catalogue::workloads as metrics;
use crate::model::fixtures::{gpu, snapshot};
use crate::model::{
    Amounts, Frame, Metric, Moment, Occupancy, Process, Record, Sample, Source, Workload,
};

/// The test host has one GPU, whose counter gains 100 J in each tick of one second.
struct Host {
    accounting: Accounting,
    now: Moment,
    joules: f64,
    readings: Vec<Sample>,
    holds: Option<Vec<Allocation>>,
    processes: Vec<(Process, Owner)>,
    benchmarked: bool,
    page: Vec<Sample>,
    used: BTreeMap<String, Amounts>,
}

fn pod(name: &str) -> Arc<Workload> {
    Workload::pod("team", name, "main")
}

fn named(workload: Arc<Workload>) -> Owner {
    Owner::new(workload, true)
}

impl Host {
    fn new(series: usize) -> Self {
        let limits = Limits {
            series,
            by_process: false,
        };
        let mut accounting = Accounting::new(limits, Duration::from_secs(1), &[Origin("kubelet")]);
        accounting.observe(&Record::Inventory(vec![gpu(0)]));
        let mut host = Self {
            accounting,
            now: Moment::default(),
            joules: 5e6,
            readings: vec![Sample::new(&UTILIZATION, 0.8)],
            holds: Some(Vec::new()),
            processes: Vec::new(),
            benchmarked: false,
            page: Vec::new(),
            used: BTreeMap::new(),
        };
        host.run(1);
        host
    }

    fn hold(&mut self, workload: Arc<Workload>, id: &str) {
        let device = Device::of_plugin(id).unwrap();
        self.holds
            .get_or_insert_default()
            .push(Allocation { workload, device });
    }

    fn start(&mut self, owner: Owner, percent: Option<u32>) -> &mut Process {
        let process = Process {
            pid: self.processes.len() as u32,
            memory_bytes: Some(10),
            gpu_instance: None,
            utilization_percent: percent,
        };
        &mut self.processes.push_mut((process, owner)).0
    }

    /// Lets a second pass in which the sources are read, and the GPU is not.
    fn pass(&mut self) {
        self.now = self.now + Duration::from_secs(1);
        self.joules += 100.0;
        let listing = (self.holds.clone()).map_or(Listing::failed("down".into()), Listing::whole);
        self.accounting.handle(Origin("kubelet"), listing, self.now);
        self.accounting
            .handle(Origin::PROC, Listing::default(), self.now);
        let owners = self
            .processes
            .iter()
            .map(|(own, owner)| (own.pid, Arc::new(owner.clone())));
        let benchmarked = Vec::from_iter(self.benchmarked.then(|| gpu(0).uuid));
        self.accounting
            .name(owners.collect(), &benchmarked, self.now);
        let records = self.accounting.tick(self.now);
        self.keep(records);
    }

    fn run(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.pass();
            let processes = self.processes.iter().map(|(process, _)| process.clone());
            self.accounting.observe(&Record::Occupancy {
                gpu: gpu(0).uuid,
                at: self.now,
                occupancy: Occupancy {
                    processes: Some(processes.collect()),
                    ..Occupancy::default()
                },
            });
            let energy = self
                .joules
                .is_finite()
                .then(|| Sample::new(&ENERGY, self.joules));
            let records = self.accounting.observe(&Record::Frame(Frame {
                source: Source::Readings,
                gpu: Some(gpu(0).uuid),
                at: self.now,
                samples: self.readings.iter().cloned().chain(energy).collect(),
            }));
            self.keep(records);
        }
    }

    fn keep(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            let Record::Usage(usages) = record else {
                continue;
            };
            for usage in usages {
                let sum = self.used.entry(usage.workload.name.clone()).or_default();
                sum.add(&usage.amounts);
            }
        }
        let mut snapshot = snapshot([gpu(0)]);
        self.accounting.fill(&mut snapshot);
        self.page = snapshot.gpus[0].samples.iter().cloned().collect();
    }

    /// Shows a metric's series as `workload=value`.
    fn show(&self, metric: &Metric) -> String {
        let series = self.page.iter().filter(|sample| sample.metric == metric);
        let shown = series.map(|sample| format!("{}={}", sample.labels[1], sample.value));
        shown.collect::<Vec<_>>().join(" ")
    }

    fn rest(&self) -> f64 {
        let rest = |sample: &&Sample| sample.metric == &metrics::UNATTRIBUTED_ENERGY;
        self.page.iter().find(rest).unwrap().value
    }

    /// Splits the GPU by MIG. Instances 1 and 2 are a half and a quarter of it, and only the first
    /// has GPM.
    fn partition(&mut self) {
        let of = |metric: &'static Metric, id: u32, value| {
            let labels = [
                id.to_string(),
                "profile".into(),
                format!("MIG-{id}"),
                "0".into(),
            ];
            let labels = labels.into_iter().take(metric.labels.len());
            Sample::labelled(metric, labels.map(Into::into).collect(), value)
        };
        self.readings = vec![
            Sample::new(&MEMORY_TOTAL, 80.0),
            of(&MIG_INFO, 1, 1.0),
            of(&MIG_INFO, 2, 1.0),
            of(&MIG_MEMORY_TOTAL, 1, 40.0),
            of(&MIG_MEMORY_TOTAL, 2, 20.0),
            of(&MIG_ENGINE_ACTIVITY, 1, 0.6),
        ];
    }
}

#[test]
fn a_shared_gpu_is_split_by_utilization_and_an_idle_holder_pays_nothing() {
    let mut host = Host::new(64);
    for (replica, name) in ["a", "b", "c"].into_iter().enumerate() {
        host.hold(pod(name), &format!("GPU-0::{replica}"));
    }
    host.hold(pod("a"), "GPU-0::3");
    for (name, percent) in [("a", 40), ("a", 20), ("b", 20)] {
        host.start(named(pod(name)), Some(percent));
    }
    host.run(10);
    assert_eq!(host.show(&metrics::ENERGY), "a=750 b=250 c=0");
    assert_eq!(host.show(&metrics::BUSY), "a=6 b=2 c=0");
    assert_eq!(host.show(&metrics::HELD), "a=10 b=10 c=10");
    assert_eq!(host.show(&metrics::MEMORY_USED), "a=20 b=10 c=0");
    assert_eq!(host.show(&metrics::ALLOCATION), "a=1 b=1 c=1");
    assert_eq!(host.rest(), 0.0);
    let idle = host.used["c"];
    assert_eq!(idle.idle_seconds, Some(idle.gpu_seconds));
    assert!((idle.gpu_seconds - 10.0 / 3.0).abs() < 1e-9);
}

#[test]
fn users_share_equally_without_utilization_and_holders_without_users() {
    let mut host = Host::new(64);
    host.run(2);
    host.hold(pod("a"), "GPU-0::0");
    host.hold(pod("b"), "GPU-0::1");
    host.run(2);
    assert_eq!(host.show(&metrics::ENERGY), "a=100 b=100");
    host.start(named(pod("b")), None);
    host.start(named(Workload::new(Docker, "c")), None);
    host.run(2);
    assert_eq!(host.show(&metrics::ENERGY), "a=100 b=200 c=100");
    assert_eq!(host.rest(), 200.0);
}

#[test]
fn a_sole_holder_takes_the_processes_that_cannot_be_anothers() {
    let nameless = |kind| Owner::new(Workload::new(kind, "x"), false);
    let job = || Workload::new(Job, "a");
    let container = || named(Workload::new(Docker, "x"));
    for (holder, owner, memory) in [
        (pod("a"), Owner::unknown(), "a=10"),
        (pod("a"), nameless(Pod), "a=10"),
        (pod("a"), named(pod("x")), "a=0 x=10"),
        (pod("a"), container(), "a=0 x=10"),
        (pod("a"), named(Owner::unknown().workload), "a=0 unknown=10"),
        (job(), container(), "a=10"),
        (job(), nameless(Job), "a=10"),
        (job(), named(Workload::new(Job, "x")), "a=0 x=10"),
    ] {
        let mut host = Host::new(64);
        host.hold(holder, "GPU-0");
        host.start(owner.clone(), None);
        host.run(1);
        assert_eq!(host.show(&metrics::MEMORY_USED), memory, "{owner:?}");
    }
}

#[test]
fn where_jobs_have_cgroups_a_job_is_not_charged_for_a_service_on_its_gpu() {
    let mut host = Host::new(64);
    host.hold(Workload::new(Job, "a"), "GPU-0");
    host.start(named(Workload::new(Docker, "x")), Some(60));
    host.start(named(Workload::new(Job, "a")), Some(20));
    host.run(1);
    assert_eq!(host.show(&metrics::ENERGY), "a=25 x=75");
    // The container may still be the job's, so the job is not called idle either.
    host.processes.pop();
    host.run(1);
    assert_eq!(host.show(&metrics::MEMORY_USED), "x=10");
    assert_eq!(host.show(&metrics::ENERGY), "a=25 x=175");
    assert_eq!(host.used["a"].idle_seconds, Some(0.0));
}

#[test]
fn holders_are_not_called_idle_beside_a_process_that_may_be_theirs() {
    let mut host = Host::new(64);
    host.hold(pod("a"), "GPU-0::0");
    host.hold(pod("b"), "GPU-0::1");
    host.start(Owner::unknown(), None);
    host.run(1);
    assert_eq!(host.show(&metrics::MEMORY_USED), "unknown=10");
    assert_eq!(host.show(&metrics::PROCESSES), "unknown=1");
    assert_eq!(host.show(&metrics::ENERGY), "unknown=100");
    assert_eq!(host.show(&metrics::HELD), "a=1 b=1");
    assert_eq!(host.used["a"].idle_seconds, None);
}

#[test]
fn mig_instances_take_energy_by_size_and_are_busy_only_as_measured() {
    let mut host = Host::new(64);
    host.partition();
    host.hold(pod("a"), "MIG-1");
    host.hold(pod("b"), "MIG-2");
    host.start(Owner::unknown(), None).gpu_instance = Some(1);
    host.run(10);
    assert_eq!(host.show(&metrics::BUSY), "a=3 b=0");
    host.holds = Some(Vec::new());
    host.processes.clear();
    host.start(named(pod("c")), None).gpu_instance = Some(2);
    host.run(10);
    assert_eq!(host.show(&metrics::BUSY), "");
    let joules = ["a", "b", "c"].map(|name| host.used[name].energy_joules.unwrap());
    assert_eq!((joules, host.rest()), ([500.0, 250.0, 250.0], 1000.0));
    assert_eq!(host.used["a"].gpu_seconds, 5.0);
}

#[test]
fn series_end_with_their_workload_and_those_over_the_limit_are_summed() {
    let mut host = Host::new(1);
    host.start(named(pod("z")), None);
    host.run(1);
    for name in ["a", "b", "c"] {
        host.start(named(pod(name)), None);
    }
    host.run(1);
    assert_eq!(host.show(&metrics::ENERGY), "z=125 other=75");
    assert_eq!(host.show(&metrics::MEMORY_USED), "z=10 other=30");
    assert_eq!(host.used["b"].energy_joules, Some(25.0));
    host.processes.drain(..2);
    host.run(1);
    assert_eq!(host.show(&metrics::ENERGY), "b=50 other=125");
    host.processes.clear();
    host.run(1);
    assert_eq!(host.page.len(), 1);
}

#[test]
fn our_benchmark_is_no_workload_and_no_process_can_pose_as_it_alone() {
    let run = Owner {
        is_benchmark: true,
        ..named(pod("ours"))
    };
    for (owner, benchmarked, rest) in [
        (run.clone(), true, 100.0),
        (Owner::unknown(), true, 100.0),
        (run, false, 0.0),
        (named(pod("a")), true, 0.0),
    ] {
        let mut host = Host::new(64);
        host.benchmarked = benchmarked;
        host.start(owner, None);
        host.run(1);
        assert_eq!((host.rest(), host.used.is_empty()), (rest, rest > 0.0));
    }
}

#[test]
fn a_failing_source_keeps_its_holders_for_a_minute_and_no_gpu_counts_as_free() {
    let mut host = Host::new(64);
    assert_eq!(host.accounting.held(host.now), Some(vec![]));
    host.hold(pod("a"), "GPU-0");
    host.run(1);
    assert_eq!(host.accounting.held(host.now), Some(vec![gpu(0).uuid]));
    assert_eq!(
        host.accounting.held(host.now + Duration::from_secs(12)),
        None
    );
    host.holds = None;
    host.run(59);
    assert_eq!(host.accounting.held(host.now), None);
    assert_eq!(host.show(&metrics::HELD), "a=60");
    host.run(1);
    assert_eq!(host.show(&metrics::INFO), "");
}

#[test]
fn a_silent_gpu_stays_held_and_its_unseen_energy_goes_to_nobody() {
    let mut host = Host::new(64);
    host.hold(pod("a"), "GPU-0");
    host.run(2);
    (0..20).for_each(|_| host.pass());
    assert_eq!(host.show(&metrics::HELD), "a=22");
    assert_eq!(host.show(&metrics::MEMORY_USED), "");
    host.run(2);
    assert_eq!(
        (&*host.show(&metrics::ENERGY), host.rest()),
        ("a=300", 2100.0)
    );
    host.holds = Some(Vec::new());
    (0..5).for_each(|_| host.pass());
    assert_eq!(host.page, []);
}

#[test]
fn a_counter_that_starts_again_is_no_negative_energy_and_power_stands_in_for_none() {
    let mut host = Host::new(64);
    host.hold(pod("a"), "GPU-0");
    host.joules = 0.0;
    host.run(2);
    assert_eq!(
        (&*host.show(&metrics::ENERGY), host.rest()),
        ("a=100", 100.0)
    );

    let mut old = Host {
        joules: f64::NAN,
        ..Host::new(64)
    };
    old.accounting.observe(&Record::Inventory(Vec::new()));
    old.accounting.observe(&Record::Inventory(vec![gpu(0)]));
    old.readings.push(Sample::new(&POWER, 70.0));
    old.hold(pod("a"), "GPU-0");
    old.run(3);
    assert_eq!(old.show(&metrics::ENERGY), "a=140");
}

#[test]
fn only_power_and_heat_count_as_throttling() {
    let mut host = Host::new(64);
    host.hold(pod("a"), "GPU-0");
    for (reason, ticks) in [("idle", 3), ("hw_thermal", 2)] {
        host.readings = vec![Sample::labelled(&THROTTLED, vec![reason.into()], 1.0)];
        host.run(ticks);
    }
    assert_eq!(host.used["a"].throttled_seconds, Some(2.0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_parts_and_the_rest_are_the_boards_energy(
        mig: bool,
        ticks in prop::collection::vec((
            prop::collection::vec((0..4u8, 0..3usize), 0..4),
            prop::collection::vec((0..6u8, 1..4u32, prop::option::of(0..100u32)), 0..6),
        ), 1..12),
    ) {
        let mut host = Host::new(2);
        if mig {
            host.partition();
        }
        for (holds, processes) in &ticks {
            (host.holds, host.processes) = (Some(Vec::new()), Vec::new());
            for &(name, device) in holds {
                host.hold(pod(&name.to_string()), ["GPU-0", "MIG-1", "MIG-2"][device]);
            }
            for &(name, instance, percent) in processes {
                let owner = if name == 5 { Owner::unknown() } else { named(pod(&name.to_string())) };
                host.start(owner, percent).gpu_instance = mig.then_some(instance);
            }
            host.run(1);
            let keys = host.page.iter().map(|sample| (sample.metric, &sample.labels));
            prop_assert_eq!(keys.collect::<std::collections::HashSet<_>>().len(), host.page.len());
        }
        let mut all = Amounts::default();
        host.used.values().for_each(|amounts| all.add(amounts));
        let seconds = ticks.len() as f64;
        let joules = all.energy_joules.unwrap_or_default() + host.rest();
        prop_assert!((joules - 100.0 * seconds).abs() < 1e-3, "{joules}");
        prop_assert!(all.gpu_seconds <= seconds + 1e-9);
        prop_assert!(all.busy_seconds.unwrap_or_default() <= 0.8 * seconds + 1e-9);
    }
}
