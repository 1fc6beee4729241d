//! What a push costs the daemon and Prometheus's Pushgateway, and what a Rust counter costs.
//!
//! `cargo bench --bench pushes`, with `prometheus-pushgateway` and `taskset` on the PATH.

mod common;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hint::black_box;
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use common::process::{Server, client};
use gpuvitals::internal::apps::{Amount, Group, Instruction, Push, Values};
use gpuvitals::model::catalogue::apps as metrics;
use gpuvitals::model::{Kind, Metric};
use gpuvitals_client::{GpuField, GpuStatistics};
use rustix::time::{ClockId, clock_gettime};

/// Each has a connection of its own.
const RANKS: u32 = 8;
const LOAD_TIME: Duration = Duration::from_secs(5);

/// Every field and ten instructions. All values rise from push to push.
fn full_push(rank: u32, sequence: u64) -> Push {
    fn all<G: Group + Into<usize>>(scale: f64) -> Values<G> {
        let value = |&field: &G| (field, scale * (1 + field.into()) as f64);
        G::ALL.iter().map(value).collect()
    }
    let step = sequence as f64;
    let instruction = |number| Instruction {
        name: format!("gpu_instruction_{number}"),
        count: Amount(step * 7.0),
        seconds: Amount(step * 13.0 / 1e3),
    };
    Push {
        app: "train".into(),
        run: "72c2".into(),
        rank,
        sequence,
        gpu_statistics: all(step * 1009.0),
        distributed: all(step),
        allocator: all(step * 4096.0),
        instructions: (0..10).map(instruction).collect(),
        ..Push::default()
    }
}

/// The same values in Prometheus's text format, under the daemon's names.
fn as_text(push: &Push) -> String {
    let mut families = BTreeMap::<&str, String>::new();
    let mut add = |metric: &'static Metric, label: Option<&str>, value: f64| {
        let Metric {
            name, labels, kind, ..
        } = metric;
        let kind = if *kind == Kind::Counter {
            "counter"
        } else {
            "gauge"
        };
        let family = families
            .entry(name)
            .or_insert_with(|| format!("# TYPE {name} {kind}\n"));
        let label = label.map(|value| format!("{{{}=\"{value}\"}}", labels[1]));
        writeln!(family, "{name}{} {value}", label.unwrap_or_default()).unwrap();
    };
    let fields = (push.gpu_statistics.in_base_units())
        .chain(push.distributed.in_base_units())
        .chain(push.allocator.in_base_units());
    for (field, value) in fields {
        add(
            gpuvitals::internal::apps::metric_of(field),
            field.label,
            value,
        );
    }
    for each in &push.instructions {
        add(&metrics::INSTRUCTION_CALLS, Some(&each.name), each.count.0);
        add(&metrics::INSTRUCTION_TIME, Some(&each.name), each.seconds.0);
    }
    families.into_values().collect()
}

fn on_one_core(program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0", program]);
    command
}

/// Loads the server, checks that its page has the last values, and gives its CPU time a push.
fn measure(who: &str, server: Server, send: impl Fn(&ureq::Agent, &Push) + Sync) -> f64 {
    let (started, cpu_before) = (Instant::now(), server.process.cpu_seconds());
    let load = |rank| {
        let (agent, mut sequence) = (client(), 0);
        while started.elapsed() < LOAD_TIME {
            sequence += 1;
            send(&agent, &full_push(rank, sequence));
        }
        sequence
    };
    let pushes = std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..RANKS)
            .map(|rank| scope.spawn(move || load(rank)))
            .collect();
        ranks
            .into_iter()
            .map(|rank| rank.join().unwrap())
            .sum::<u64>() as f64
    });
    let seconds = started.elapsed().as_secs_f64();
    // Work that a server has queued counts too.
    std::thread::sleep(Duration::from_secs(1));
    let cpu = (server.process.cpu_seconds() - cpu_before) / pushes;

    let page = server.get(&client(), "/metrics");
    let calls = page
        .lines()
        .filter(|line| line.starts_with(metrics::INSTRUCTION_CALLS.name));
    let calls: f64 = calls
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    assert_eq!(calls, pushes * 70.0, "{who} has lost values");
    let (micros, rate) = (cpu * 1e6, pushes / seconds);
    println!("{who:<34} {micros:>7.1} µs of CPU a push {rate:>7.0} pushes a second");
    cpu
}

fn daemon() -> f64 {
    let home = tempfile::tempdir().unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut command = on_one_core(env!("CARGO_BIN_EXE_gpuvitals"));
    command.args([
        "--bench.every=off",
        &format!("--push.listen-address={address}"),
    ]);
    command
        .arg("--data-dir")
        .arg(home.path())
        .arg("--run-dir")
        .arg(home.path());
    let server = Server::start(&mut command, "--web.listen-address", "/-/ready");
    let url = format!("http://{address}/api/v1/statistics");
    measure("gpuvitals", server, |agent, push| {
        let request = agent.post(&url).content_type("application/json");
        let mut response = request.send(serde_json::to_vec(push).unwrap()).unwrap();
        assert_eq!(
            response.body_mut().read_to_string().unwrap(),
            r#"{"counted":true}"#
        );
    })
}

fn pushgateway(who: &str, flags: &[&str]) -> f64 {
    let mut command = on_one_core("prometheus-pushgateway");
    command.arg("--persistence.file=").args(flags);
    let server = Server::start(&mut command, "--web.listen-address", "/-/ready");
    let url = format!("{}/metrics/job/train/rank", server.url);
    measure(who, server, |agent, push| {
        let mut response = agent
            .put(format!("{url}/{}", push.rank))
            .send(as_text(push))
            .unwrap();
        response.body_mut().read_to_vec().unwrap();
    })
}

/// CPU time a call, with this many threads on the same counter.
fn nanoseconds(threads: u64, call: impl Fn(&GpuStatistics) + Sync) -> f64 {
    const CALLS: u64 = 20_000_000;
    let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let (statistics, before) = (GpuStatistics::default(), cpu());
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..CALLS).for_each(|_| call(black_box(&statistics))));
        }
    });
    assert_eq!(statistics.get(GpuField::ToDevCount), threads * CALLS);
    (cpu() - before).as_nanos() as f64 / (threads * CALLS) as f64
}

fn main() {
    let ours = daemon();
    let checked = pushgateway("Pushgateway", &[]);
    let unchecked = pushgateway(
        "Pushgateway, no consistency check",
        &["--push.disable-consistency-check"],
    );
    println!(
        "They take {:.1} and {:.1} times our CPU.",
        checked / ours,
        unchecked / ours
    );

    let bump = |statistics: &GpuStatistics| statistics.add(black_box(GpuField::ToDevCount), 1);
    let time = |statistics: &GpuStatistics| drop(statistics.timer(GpuField::ToDevTime));
    println!("A counter: {:.1} ns", nanoseconds(1, bump));
    println!(
        "One counter from two threads: {:.1} ns",
        nanoseconds(2, bump)
    );
    println!("A timer: {:.1} ns", nanoseconds(1, time));
}
