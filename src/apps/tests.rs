use std::collections::{HashMap, HashSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::model::catalogue::apps::*;
use crate::model::{ManualClock, Metric};

type Stored = Arc<Mutex<HashMap<(String, u32), AppRun>>>;

impl RunStore for Stored {
    fn load(&mut self, push: &Push) -> Option<AppRun> {
        let stored = self.lock().unwrap();
        stored.get(&(push.run.clone(), push.rank)).cloned()
    }

    fn keep(&mut self, ranks: Vec<AppRun>) {
        let keyed = |rank: AppRun| ((rank.run.clone(), rank.rank), rank);
        self.lock().unwrap().extend(ranks.into_iter().map(keyed));
    }
}

/// A rig has an [`Apps`], a clock to turn, and a map in place of the history.
struct Rig {
    apps: Apps,
    clock: Arc<ManualClock>,
    stored: Stored,
    frames: Vec<Frame>,
}

impl Rig {
    fn new() -> Self {
        Self::restart(Arc::default(), Vec::new())
    }

    fn restart(stored: Stored, recent: Vec<AppRun>) -> Self {
        let clock = Arc::new(ManualClock::default());
        Self {
            apps: Apps::new(recent, Box::new(stored.clone()), clock.clone()),
            clock,
            stored,
            frames: Vec::new(),
        }
    }

    /// Pushes `fields`, with an app, a run and a sequence unless it has its own.
    fn push(&self, fields: Value) -> Result<Outcome, Refusal> {
        let mut push = json!({"app": "a", "run": "r", "sequence": 1});
        let Value::Object(fields) = fields else {
            panic!("not an object")
        };
        push.as_object_mut().unwrap().extend(fields);
        self.apps
            .accept(&Push::from_json(push.to_string().as_bytes())?)
    }

    fn copies(&self, run: &str, sequence: u64, count: u64) -> Outcome {
        let statistics = json!({"cudaToDevCount": count});
        self.push(json!({"run": run, "sequence": sequence, "gpu_statistics": statistics}))
            .unwrap()
    }

    fn wait(&mut self, time: Duration) {
        self.clock.set(self.clock.now() + time);
        for record in self.apps.tick() {
            match record {
                Record::Run(run) => self.stored.keep(vec![run]),
                Record::Frame(frame) => self.frames.push(frame),
                other => panic!("{other:?}"),
            }
        }
    }

    fn values(&mut self, metric: &'static Metric) -> Vec<f64> {
        self.wait(Duration::ZERO);
        let samples = self
            .frames
            .last()
            .into_iter()
            .flat_map(|each| &each.samples);
        let wanted = samples.filter(|sample| sample.metric == metric);
        wanted.map(|sample| sample.value).collect()
    }
}

const NONE: [f64; 0] = [];

#[test]
fn each_field_has_a_series_of_its_own_in_its_unit() {
    let fields = GpuField::FIELDS;
    let series: HashSet<_> = fields
        .iter()
        .map(|each| (each.metric, each.label))
        .collect();
    assert_eq!((fields.len(), series.len()), (41, 41));
    let times = fields.iter().filter(|field| field.name.ends_with("Time"));
    assert_eq!(times.count(), 22);

    let values = fields.iter().map(|field| (field.name.into(), json!(3e9)));
    let mut rig = Rig::new();
    rig.push(json!({"gpu_statistics": Value::Object(values.collect())}))
        .unwrap();
    for field in fields {
        let expected = if field.name.ends_with("Time") {
            3.0
        } else {
            3e9
        };
        assert_eq!(rig.values(metric_of(field))[0], expected, "{}", field.name);
    }
}

#[test]
fn a_field_that_was_never_pushed_has_no_series() {
    let mut rig = Rig::new();
    rig.copies("r", 1, 5);
    assert_eq!(rig.values(&TRANSFERS), [5.0]);
    assert_eq!(rig.values(&ALLOCATIONS), NONE);
}

#[test]
fn a_value_that_falls_counts_nothing_until_it_passes_its_highest() {
    let mut rig = Rig::new();
    for (sequence, count, total) in [(0, 100, 100.0), (1, 40, 100.0), (2, 120, 120.0)] {
        assert_eq!(rig.copies("r", sequence, count), Outcome::Counted);
        assert_eq!(rig.values(&TRANSFERS), [total]);
    }
    assert_eq!(rig.copies("r", 2, 999), Outcome::Superseded);
    assert_eq!(rig.values(&TRANSFERS), [120.0]);
}

#[test]
fn a_restart_counts_only_what_is_new() {
    let mut before = Rig::new();
    before.copies("restored", 1, 100);
    before.copies("recalled", 1, 1000);
    before.wait(Duration::ZERO);
    let recent = before.stored.lock().unwrap()[&("restored".into(), 0)].clone();

    let mut rig = Rig::restart(before.stored, vec![recent]);
    assert_eq!(rig.values(&TRANSFERS), [0.0]);
    assert_eq!(rig.copies("recalled", 1, 1000), Outcome::Superseded);
    rig.copies("restored", 2, 105);
    rig.copies("recalled", 2, 1020);
    assert_eq!(rig.values(&TRANSFERS), [25.0]);
}

#[test]
fn silence_ends_a_run_and_later_forgets_it_but_not_its_counts() {
    let mut rig = Rig::new();
    rig.copies("r", 1, 100);
    rig.push(json!({"sequence": 2, "allocator": {"reserved_bytes": 7}}))
        .unwrap();
    assert_eq!(rig.values(&RESERVED), [7.0]);

    rig.wait(limits::SILENCE);
    assert_eq!(rig.values(&RANKS), [0.0]);
    assert_eq!(rig.values(&RESERVED), NONE);
    assert!(rig.stored.lock().unwrap()[&("r".into(), 0)].ended);

    rig.wait(limits::RUN_MEMORY);
    rig.copies("r", 3, 101);
    assert_eq!(rig.values(&TRANSFERS), [101.0]);
    assert_eq!(rig.values(&RANKS), [1.0]);

    rig.wait(limits::APP_MEMORY);
    assert_eq!(rig.values(&TRANSFERS), NONE);
}

#[test]
fn a_new_counter_opens_at_zero_for_the_history() {
    let mut rig = Rig::new();
    for (sequence, count) in [(1, 100), (2, 150)] {
        rig.copies("r", sequence, count);
        rig.wait(Duration::from_secs(1));
    }
    let stored = |frame: &Frame| (frame.at.wall.0, frame.value(&TRANSFERS).unwrap());
    let stored: Vec<_> = rig.frames.iter().map(stored).collect();
    assert_eq!(stored, [(999, 0.0), (1000, 100.0), (2000, 150.0)]);
}

#[test]
fn efficiency_and_balance_cover_the_ranks_of_the_newest_run() {
    let mut rig = Rig::new();
    let rank = |run: &str, rank: u32, computation: f64, communication: f64| {
        let times = json!({"computation_time": computation, "communication_time": communication});
        json!({"run": run, "rank": rank, "distributed": times})
    };
    rig.push(rank("old", 0, 0.0, 0.0)).unwrap();
    assert_eq!(rig.values(&EFFICIENCY), NONE);
    assert_eq!(rig.values(&LOAD_BALANCE), NONE);

    rig.push(rank("new", 0, 90.0, 10.0)).unwrap();
    rig.push(rank("new", 1, 30.0, 70.0)).unwrap();
    rig.push(rank("old", 1, 1.0, 1.0)).unwrap();
    assert_eq!(rig.values(&EFFICIENCY), [0.6]);
    assert_eq!(rig.values(&LOAD_BALANCE), [60.0 / 90.0]);
    assert_eq!(rig.values(&COMPUTATION_TIME), [121.0]);

    let reported =
        json!({"run": "new", "sequence": 2, "distributed": {"load_balance_ratio": 0.93}});
    rig.push(reported).unwrap();
    assert_eq!(rig.values(&LOAD_BALANCE), [0.93]);
}

#[test]
fn bad_input_names_its_field_and_changes_nothing() {
    let twice = json!({"name": "x", "count": 1, "seconds": 1});
    let cases = [
        (
            json!({"gpu_statistics": {"cudaToDevCount": -1}}),
            "gpu_statistics.cudaToDevCount",
        ),
        (
            json!({"gpu_statistics": {"cudaToDevCount": 1e300}}),
            "gpu_statistics.cudaToDevCount",
        ),
        (
            json!({"gpu_statistics": {"cudaToDevCount": "7"}}),
            "gpu_statistics.cudaToDevCount",
        ),
        (
            json!({"gpu_statistics": {"cudaToDevTime": 0.136}}),
            "`cudaToDevTime` is 0.136",
        ),
        (
            json!({"gpu_statistics": {"cudaToDevCnt": 1}}),
            "`cudaToDevCnt`; the nearest is `cudaToDevCount`",
        ),
        (
            json!({"distributed": {"computation_time": -0.5}}),
            "distributed.computation_time",
        ),
        (json!({"distributed": [1]}), "distributed"),
        (
            json!({"instructions": [{"name": "x", "count": 1}]}),
            "seconds",
        ),
        (json!({"instructions": [twice, twice]}), "instructions.name"),
        (json!({"statistics": {}}), "unknown field `statistics`"),
        (json!({"app": ""}), "app"),
        (json!({"app": "a\nb"}), "app"),
        (json!({"run": "r".repeat(limits::NAME_BYTES + 1)}), "run"),
        (json!({"rank": -1}), "rank"),
        (json!({"sequence": u64::MAX}), "sequence"),
    ];
    let rig = Rig::new();
    for (push, field) in cases {
        let outcome = rig.push(push);
        assert!(
            matches!(&outcome, Err(Refusal::Invalid(text)) if text.contains(field)),
            "{field}: {outcome:?}"
        );
    }
    assert_eq!(rig.apps.tick(), []);
}

#[test]
fn what_python_writes_for_a_non_finite_number_names_its_field() {
    for number in ["NaN", "Infinity", "-Infinity", "1e999"] {
        let json = format!(r#"{{"distributed": {{"computation_time": {number}}}}}"#);
        let refusal = Push::from_json(json.as_bytes()).unwrap_err().to_string();
        assert!(
            refusal.starts_with("distributed.computation_time"),
            "{refusal}"
        );
    }
}

#[test]
fn ended_runs_make_room_and_running_ones_do_not() {
    let mut rig = Rig::new();
    let run = |run: usize, last: bool| json!({"run": run.to_string(), "final": last, "gpu_statistics": {"cudaToDevCount": 1}});
    for number in 0..2 * limits::RANKS {
        rig.push(run(number, number < limits::RANKS)).unwrap();
    }
    assert!(matches!(rig.push(run(9999, false)), Err(Refusal::Full(_))));
    assert_eq!(rig.values(&TRANSFERS), [2.0 * limits::RANKS as f64]);
    assert_eq!(rig.stored.lock().unwrap().len(), 2 * limits::RANKS);
}

#[test]
fn a_retry_of_a_run_that_has_just_made_room_counts_nothing() {
    let rig = Rig::new();
    let run = |run: usize| json!({"run": run.to_string(), "final": true});
    for number in 0..=limits::RANKS {
        assert_eq!(rig.push(run(number)), Ok(Outcome::Counted));
    }
    assert_eq!(rig.push(run(0)), Ok(Outcome::Superseded));
}

#[test]
fn only_an_idle_application_gives_way_to_a_new_one() {
    let mut rig = Rig::new();
    for app in 0..limits::APPS {
        rig.push(json!({"app": app.to_string()})).unwrap();
    }
    let one_more = json!({"app": "new", "run": "new"});
    assert!(matches!(rig.push(one_more.clone()), Err(Refusal::Full(_))));
    rig.wait(limits::RUN_MEMORY);
    rig.push(one_more).unwrap();
    assert_eq!(rig.values(&RANKS).len(), limits::APPS);
}

#[test]
fn instruction_names_are_bounded_and_none_of_their_calls_is_lost() {
    let mut rig = Rig::new();
    let push = |run: &str, sequence: u64, names: usize| {
        let instruction =
            |n| json!({"name": format!("{run}{sequence}/{n}"), "count": 1, "seconds": 0.5});
        let instructions: Vec<Value> = (0..names).map(instruction).collect();
        rig.push(json!({"run": run, "sequence": sequence, "instructions": instructions}))
    };
    push("a", 1, limits::INSTRUCTIONS).unwrap();
    assert!(matches!(push("a", 2, 1), Err(Refusal::Invalid(_))));
    push("b", 1, 10).unwrap();
    let calls = rig.values(&INSTRUCTION_CALLS);
    assert_eq!(calls.len(), limits::INSTRUCTIONS + 1);
    assert_eq!(
        calls.iter().sum::<f64>(),
        limits::INSTRUCTIONS as f64 + 10.0
    );
}

#[test]
fn other_ended_ranks_make_room_for_names_and_running_ones_do_not() {
    let mut rig = Rig::new();
    let push = |rank: usize, sequence: u64, names: usize, is_final: bool| {
        let instruction = |n: usize| json!({"name": n.to_string(), "count": 1, "seconds": 1});
        let instructions: Value = (0..names).map(instruction).collect();
        rig.push(json!({
            "rank": rank, "sequence": sequence, "final": is_final, "instructions": instructions
        }))
    };
    let (names, ranks) = (
        limits::INSTRUCTIONS,
        limits::INSTRUCTIONS_IN_ALL / limits::INSTRUCTIONS,
    );
    push(0, 1, 1, true).unwrap();
    for rank in 1..ranks {
        push(rank, 1, names, false).unwrap();
    }
    push(ranks, 1, names - 1, false).unwrap();
    assert!(matches!(push(0, 2, 2, true), Err(Refusal::Full(text)) if text.contains("in all")));
    push(ranks, 2, 0, true).unwrap();
    assert_eq!(push(0, 2, 2, true), Ok(Outcome::Counted));
    let calls = rig.values(&INSTRUCTION_CALLS);
    assert_eq!(calls.iter().sum::<f64>(), (ranks * names + 1) as f64);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_order_of_retries_and_restarts_counts_each_run_once(
        steps in prop::collection::vec((0..3u64, 0..20u64, prop::bool::weighted(0.1)), 1..40)
    ) {
        let (mut rig, mut highest, mut counted) = (Rig::new(), [0; 3], 0.0);
        for (run, sequence, restart) in steps {
            rig.copies(&run.to_string(), sequence, sequence * 10);
            highest[run as usize] = highest[run as usize].max(sequence * 10);
            if restart {
                counted += rig.values(&TRANSFERS)[0];
                rig = Rig::restart(rig.stored, Vec::new());
            }
        }
        counted += rig.values(&TRANSFERS).iter().sum::<f64>();
        prop_assert_eq!(counted, highest.iter().sum::<u64>() as f64);
    }

    #[test]
    fn a_damaged_push_is_refused_or_survives_a_round_trip(at: prop::sample::Index, byte: u8) {
        let mut json = br#"{"app": "train", "run": "7", "sequence": 7, "gpu_statistics": {"cudaToDevTime": 136000000},
            "distributed": {"computation_time": 90.25}, "instructions": [{"name": "gpu_r'", "count": 3, "seconds": 0.5}], "final": true}"#.to_vec();
        *at.get_mut(&mut json) = byte;
        if let Ok(push) = Push::from_json(&json) {
            prop_assert_eq!(Push::from_json(&serde_json::to_vec(&push).unwrap()), Ok(push));
        }
    }
}

#[test]
fn every_field_has_the_type_and_unit_of_its_row_in_the_catalogue() {
    use crate::model::{Kind, Unit};
    let groups = [
        GpuField::FIELDS,
        CopyField::FIELDS,
        DistributedField::FIELDS,
        AllocatorField::FIELDS,
    ];
    for field in groups.into_iter().flatten() {
        let metric = metric_of(field);
        let quantity = match metric.unit {
            Unit::Seconds => Quantity::Time,
            Unit::Ratio => Quantity::Ratio,
            _ => Quantity::Whole,
        };
        let expected = (quantity, metric.kind == Kind::Counter);
        assert_eq!(
            (field.quantity, field.is_counter),
            expected,
            "{}",
            field.name
        );
    }
}
