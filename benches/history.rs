//! The history beside VictoriaMetrics and Prometheus, on the same samples, in one run.
//!
//! `CORPUS_DIR=… cargo bench --bench history`, with `victoria-metrics`, `prometheus` and `promtool`
//! on the PATH. `-- NAME…` runs only some of the parts
//! `victoria-metrics`, `prometheus`, `noisy`, `tenfold` and `writes` beside our own figures.

mod common;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use common::process::{Process, Server, bytes_under, client, proc_field};
use common::telemetry::{GPUS, SERIES, Telemetry};
use common::{DAY, corpus, report, wanted};
use gpuvitals::history::{Average, Retention, Writer};
use gpuvitals::model::catalogue::readings::FAN_SPEED;
use gpuvitals::model::{Frame, ManualClock, Moment, Record, Sample, Source, Timestamp};

/// Means by GPU and by the end of the window.
type Answer = BTreeMap<(String, i64), f64>;

/// The mean of every GPU, in windows of `step` seconds.
struct Question {
    name: &'static str,
    metric: &'static str,
    start: i64,
    end: i64,
    step: i64,
}

struct Run {
    dir: PathBuf,
    start: i64,
    seconds: i64,
    is_noisy: bool,
    answers: Vec<Answer>,
}

fn gpuvitals(command: &str, data_dir: &Path) -> Command {
    let mut gpuvitals = Command::new(env!("CARGO_BIN_EXE_gpuvitals"));
    gpuvitals.args([command, "--data-dir"]).arg(data_dir);
    gpuvitals.env_clear().env("TZ", "UTC").stdout(Stdio::null());
    gpuvitals
}

impl Run {
    fn telemetry(&self) -> Telemetry {
        let mut telemetry = Telemetry::new(&corpus(), GPUS);
        telemetry.is_noisy = self.is_noisy;
        telemetry
    }

    fn samples(&self) -> f64 {
        self.seconds as f64 * (GPUS * SERIES.len()) as f64
    }

    /// No range ends on a whole hour, so the first and the last chunk are always read.
    fn questions(&self) -> [Question; 8] {
        let question = |name, before_end, step: i64, windows: i64| {
            let end = self.start + self.seconds - before_end;
            let start = end - step * windows;
            Question {
                name,
                metric: "gpu_power_watts",
                start,
                end,
                step,
            }
        };
        let of_load = |question| Question {
            metric: "gpu_utilization_ratio",
            ..question
        };
        [
            question("2 days", 1234, 2 * DAY, 1),
            question("7 days", 1234, 7 * DAY - 2000, 1),
            question("1,000 windows of 86 s (1 day)", 1234, 86, 1000),
            question("1,000 windows of 601 s (7 days)", 1234, 601, 1000),
            question("1,000 aligned windows of 2 min (1.4 days)", 1200, 120, 1000),
            question("1,000 aligned windows of 10 min (7 days)", 1200, 600, 1000),
            of_load(question(
                "utilization, 1,000 windows of 601 s",
                1234,
                601,
                1000,
            )),
            of_load(question(
                "utilization, 1,000 aligned windows of 10 min",
                1200,
                600,
                1000,
            )),
        ]
    }

    /// Asks each question again and again, for a second of the server's CPU time.
    fn ask(&self, who: &str, server: &Server, path: impl Fn(&Question) -> String) -> Vec<String> {
        let client = client();
        let answers = self.questions().map(|question| {
            let answer = server.get(&client, &path(&question));
            let (before, mut count) = (server.process.cpu_seconds(), 0.0);
            let spent = || server.process.cpu_seconds() - before;
            while spent() < 1.0 || count < 3.0 {
                server.get(&client, &path(&question));
                count += 1.0;
            }
            report(
                who,
                &format!("CPU ms, {}", question.name),
                spent() / count * 1e3,
            );
            answer
        });
        report(
            who,
            "peak MiB, queries",
            server.process.peak_mebibytes().unwrap(),
        );
        answers.into()
    }

    fn ours(&self, who: &str, times: i64) -> Vec<Answer> {
        let data = self.dir.join(format!("ours-{times}"));
        let import = gpuvitals("import", &data)
            .arg("-")
            .stdin(Stdio::piped())
            .spawn();
        let mut import = Process(import.unwrap());
        let (pipe, start) = (
            import.0.stdin.take().unwrap(),
            self.start - (times - 1) * self.seconds,
        );
        self.telemetry()
            .write(pipe, start, times * self.seconds, true)
            .unwrap();
        let ((cpu, peak), samples) = (import.finish(), self.samples() * times as f64);
        report(who, "import, CPU ns a sample", cpu * 1e9 / samples);
        report(who, "peak MiB, import", peak);
        report(
            who,
            "bytes a sample, whole files",
            bytes_under(&data) / samples,
        );
        let mut serve = gpuvitals("serve", &data);
        serve
            .args([
                "--push.listen-address=127.0.0.1:0",
                "--bench.every=off",
                "--run-dir",
            ])
            .arg(&data);
        let server = Server::start(&mut serve, "--web.listen-address", "/-/healthy");
        let answers = self.ask(
            who,
            &server,
            |Question {
                 metric,
                 start,
                 end,
                 step,
                 ..
             }| {
                format!("/api/v1/average?metric={metric}&start={start}&end={end}&step={step}s")
            },
        );
        server.stop();
        let parse = |text: &String| {
            let average: Average = serde_json::from_str(text).unwrap();
            let means = average.series.iter().flat_map(|series| {
                let windows = series.windows.iter();
                windows.map(|w| {
                    (
                        (series.labels["gpu"].clone(), w.end as i64),
                        w.mean.unwrap(),
                    )
                })
            });
            means.collect()
        };
        answers.iter().map(parse).collect()
    }

    /// Asks in PromQL, and checks every window against ours.
    fn ask_peer(&self, who: &str, server: &Server) {
        // Prometheus 2 includes the start of a range, so each is a millisecond short.
        let answers = self.ask(who, server, |Question { metric, start, end, step, .. }| {
            let query = format!("avg_over_time({metric}%5B{}ms%5D)", step * 1000 - 1);
            let first = start + step;
            format!("/api/v1/query_range?query={query}&start={first}&end={end}&step={step}&nocache=1")
        });
        for (text, ours) in answers.iter().zip(&self.answers) {
            let (json, mut compared) = (text.parse::<serde_json::Value>().unwrap(), 0);
            for series in json["data"]["result"].as_array().unwrap() {
                for point in series["values"].as_array().unwrap() {
                    let gpu = series["metric"]["gpu"].as_str().unwrap().to_owned();
                    let mean: f64 = point[1].as_str().unwrap().parse().unwrap();
                    let expected = ours[&(gpu, point[0].as_f64().unwrap() as i64)];
                    assert!(
                        (mean - expected).abs() <= 1e-9 * expected,
                        "{who}: {point}, not {expected}"
                    );
                    compared += 1;
                }
            }
            assert!(
                compared > 0 && compared == ours.len(),
                "{who} has {compared} windows"
            );
        }
    }

    fn victoria_metrics(&self) {
        let (who, data) = ("VictoriaMetrics", self.dir.join("victoria"));
        let start = || {
            let mut command = Command::new("victoria-metrics");
            command
                .args(["-retentionPeriod=1y", "-storageDataPath"])
                .arg(&data);
            Server::start(&mut command, "-httpListenAddr", "/health")
        };
        let (server, file) = (start(), self.dir.join("victoria.csv"));
        self.telemetry()
            .write(
                File::create(&file).unwrap(),
                self.start,
                self.seconds,
                false,
            )
            .unwrap();
        let columns = SERIES
            .iter()
            .zip(3..)
            .map(|(series, n)| format!(",{n}:metric:{}", series.1));
        let format = format!("1:time:unix_s,2:label:gpu{}", columns.collect::<String>());
        let before = server.process.cpu_seconds();
        let request = client().post(format!("{}/api/v1/import/csv?format={format}", server.url));
        request.send(File::open(&file).unwrap()).unwrap();
        server.get(&client(), "/internal/force_flush");
        let cpu = server.process.cpu_seconds() - before;
        report(who, "import, CPU ns a sample", cpu * 1e9 / self.samples());
        report(
            who,
            "peak MiB, import",
            server.process.peak_mebibytes().unwrap(),
        );
        server.get(&client(), "/internal/force_merge");
        settle(&server);
        server.stop();
        report(
            who,
            "bytes a sample, whole files",
            bytes_under(&data) / self.samples(),
        );
        self.ask_peer(who, &start());
    }

    /// Backfilled from our own export, two hours at a time.
    fn prometheus(&self) {
        let (data, file) = (self.dir.join("prometheus"), self.dir.join("openmetrics"));
        for start in (self.start..self.start + self.seconds + 1).step_by(7200) {
            let range = [
                format!("--start={}", start - 1),
                format!("--end={}", start + 7199),
            ];
            let mut export = gpuvitals("export", &self.dir.join("ours-1"));
            export
                .arg("--format=openmetrics")
                .args(range)
                .stdout(File::create(&file).unwrap());
            let mut promtool = Command::new("promtool");
            promtool
                .args(["tsdb", "create-blocks-from", "openmetrics", "-q"])
                .args([&file, &data]);
            assert!(export.status().unwrap().success() && promtool.status().unwrap().success());
        }
        report(
            "Prometheus",
            "bytes a sample, whole files",
            bytes_under(&data) / self.samples(),
        );
        fs::write(&file, "").unwrap();
        let mut command = Command::new("prometheus");
        command
            .arg("--config.file")
            .arg(&file)
            .arg("--storage.tsdb.path")
            .arg(&data);
        // No compaction runs beside the queries.
        command.arg("--storage.tsdb.max-block-duration=2h");
        self.ask_peer(
            "Prometheus",
            &Server::start(&mut command, "--web.listen-address", "/-/ready"),
        );
    }

    /// The daemon's writer at its own rhythm of commits, through a third simulated hour.
    fn writes(&self, gpus: usize) {
        let (clock, data) = (
            Arc::new(ManualClock::default()),
            self.dir.join(format!("writes-{gpus}")),
        );
        let writer =
            Writer::open(&data, Retention::default(), clock.clone(), Arc::new(drop)).unwrap();
        let mut telemetry = Telemetry::new(&corpus(), 50);
        let written = || proc_field("/proc/self/io", "write_bytes:").unwrap();
        let mut before = 0.0;
        for second in 1..=3 * 3600 {
            let at = Moment {
                wall: Timestamp((self.start + second) * 1000),
                ..Moment::default()
            };
            // Any metric with a label serves to make many series.
            let values = (0..50).flat_map(|gpu| telemetry.next(gpu).into_iter().zip(SERIES));
            let sample = |(n, (value, (_, _, times, over))): (usize, (f64, (_, _, f64, f64)))| {
                Sample::labelled(&FAN_SPEED, vec![n.to_string().into()], value * times / over)
            };
            let samples: Vec<Sample> = values.enumerate().map(sample).collect();
            for (gpu, samples) in samples.chunks(500_usize.div_ceil(gpus)).enumerate() {
                writer.record(&Record::Frame(Frame {
                    source: Source::Readings,
                    gpu: Some(format!("GPU-{gpu}").as_str().into()),
                    at,
                    samples: samples.into(),
                }));
            }
            if matches!(second % 9, 0 | 4) {
                clock.set(at);
                writer.flush().unwrap();
            }
            if second == 2 * 3600 {
                before = written();
            }
        }
        assert!(written() > before, "this file system does not count writes");
        let what = format!("MB written an hour, 500 series on {gpus} GPUs");
        report("gpuvitals", &what, (written() - before) / 1e6);
    }
}

/// Waits until a server has finished its background work.
fn settle(server: &Server) {
    loop {
        let before = server.process.cpu_seconds();
        std::thread::sleep(Duration::from_secs(3));
        if server.process.cpu_seconds() - before < 0.05 {
            return;
        }
    }
}

fn main() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut run = Run {
        dir: dir.path().into(),
        start: (jiff::Timestamp::now().as_second() / DAY - 8) * DAY,
        seconds: 7 * DAY,
        is_noisy: false,
        answers: Vec::new(),
    };
    run.answers = run.ours("gpuvitals", 1);
    if wanted("victoria-metrics") {
        run.victoria_metrics();
    }
    if wanted("writes") {
        run.writes(8);
        run.writes(50);
    }
    if wanted("tenfold") {
        run.ours("gpuvitals, 10x", 10);
    }
    if wanted("prometheus") {
        run.prometheus();
    }
    if wanted("noisy") {
        println!("With noise:");
        (run.is_noisy, run.dir) = (true, run.dir.join("noisy"));
        fs::create_dir(&run.dir).unwrap();
        run.answers = run.ours("gpuvitals", 1);
        run.victoria_metrics();
    }
}
