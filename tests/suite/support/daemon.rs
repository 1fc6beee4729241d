//! A daemon on free loopback ports, with directories of its own, and its page of metrics.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{eventually, gpuvitals};

/// Dropping it kills the daemon; a failing test prints its log.
pub struct Daemon {
    command: Command,
    process: Child,
    /// Holds the log, and the data and run directories unless flags name others.
    home: TempDir,
    /// `127.0.0.1:PORT`
    pub web: String,
    pub push: String,
}

impl Daemon {
    /// Starts `gpuvitals serve` with these flags, and waits until it is ready.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_with(|command| command.args(flags))
    }

    /// The same, with flags and environment set by `configure`.
    pub fn start_with(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let home = TempDir::new().unwrap();
        let mut command = command(home.path());
        configure(&mut command);
        let mut daemon = Self {
            process: spawn(&mut command, home.path()),
            command,
            home,
            web: String::new(),
            push: String::new(),
        };
        daemon.await_readiness();
        daemon
    }

    /// Starts a stopped daemon again, with the same flags and directories but new ports and a new log.
    pub fn start_again(&mut self) {
        assert!(self.process.try_wait().unwrap().is_some(), "it still runs");
        self.process = spawn(&mut self.command, self.home.path());
        self.await_readiness();
    }

    fn await_readiness(&mut self) {
        (self.web, self.push) = eventually("the daemon listens", || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the daemon ended");
            let log = self.log();
            let address = |lead: &str| Some(log.split_once(lead)?.1.split_once('/')?.0.to_owned());
            let web = address("metrics at http://").or(address("metrics at https://"));
            web.zip(address("pushes at http://"))
        });
        eventually("the daemon is ready", || {
            (self.get("/-/ready").0 == 200).then_some(())
        });
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn run_dir(&self) -> PathBuf {
        self.home.path().join("run")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    /// The status and body of a page on the scrape port.
    pub fn get(&self, path: &str) -> (u16, String) {
        let response = client().get(format!("http://{}{path}", self.web)).call();
        status_and_body(response.unwrap())
    }

    pub fn scrape(&self) -> Page {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200, "{text}");
        Page::parse(text)
    }

    /// Scrapes until the series has this value, or is absent for `None`, and returns that page.
    #[track_caller]
    pub fn await_value(&self, name: &str, labels: &[(&str, &str)], value: Option<f64>) -> Page {
        eventually(&format!("{name}{labels:?} is {value:?}"), || {
            Some(self.scrape()).filter(|page| page.value(name, labels) == value)
        })
    }

    /// Pushes statistics over TCP, and returns the status and body of the answer.
    pub fn push(&self, json: impl ToString) -> (u16, String) {
        let request = client().post(format!("http://{}/api/v1/statistics", self.push));
        let request = request.content_type("application/json");
        status_and_body(request.send(json.to_string()).unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Sends the signal, and waits for the daemon to end.
    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        eventually("the daemon ends", || self.process.try_wait().unwrap())
    }

    /// Ends the daemon with SIGTERM, which must give exit code 0.
    pub fn stop(&mut self) {
        assert_eq!(self.end(Signal::TERM).code(), Some(0));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.log());
        }
    }
}

/// `gpuvitals serve` on free loopback ports, writing only under `home`. Flags override all of it.
pub fn command(home: &Path) -> Command {
    let mut command = gpuvitals();
    command
        .arg("serve")
        .env("GPUVITALS_WEB_LISTEN_ADDRESS", "127.0.0.1:0")
        .env("GPUVITALS_PUSH_LISTEN_ADDRESS", "127.0.0.1:0")
        .env("GPUVITALS_DATA_DIR", home.join("data"))
        .env("GPUVITALS_RUN_DIR", home.join("run"))
        .env("GPUVITALS_BENCH_EVERY", "off")
        .env("TMPDIR", home);
    command
}

fn spawn(command: &mut Command, home: &Path) -> Child {
    let log = File::create(home.join("log")).unwrap();
    command.stderr(log).spawn().unwrap()
}

/// An HTTP client that uses no proxy and takes any status.
pub fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None);
    config.http_status_as_error(false).build().into()
}

pub fn status_and_body(mut response: ureq::http::Response<ureq::Body>) -> (u16, String) {
    let body = response.body_mut().read_to_string().unwrap();
    (response.status().as_u16(), body)
}

/// A page of metrics.
#[derive(Debug)]
pub struct Page {
    pub text: String,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Page {
    pub fn parse(text: String) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let series = lines.map(Series::parse).collect();
        Self { text, series }
    }

    /// The series of this name that have these labels, among others.
    pub fn find(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Series> {
        let matches = |series: &&Series| {
            let has = |&(label, value)| {
                series
                    .labels
                    .get::<str>(label)
                    .is_some_and(|own| own == value)
            };
            series.name == name && labels.iter().all(has)
        };
        self.series.iter().filter(matches).collect()
    }

    /// The value of the one such series, if there is one.
    #[track_caller]
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let found = self.find(name, labels);
        assert!(found.len() <= 1, "more than one series: {found:?}");
        found.first().map(|series| series.value)
    }
}

impl Series {
    fn parse(line: &str) -> Self {
        let (head, value) = line.rsplit_once(' ').unwrap();
        let (name, mut rest) = head.split_once('{').unwrap_or((head, ""));
        let mut labels = BTreeMap::new();
        while let Some((label, tail)) = rest.split_once('=') {
            // A label's escapes are a subset of JSON's.
            let mut strings = serde_json::Deserializer::from_str(tail).into_iter();
            labels.insert(label.to_owned(), strings.next().unwrap().unwrap());
            rest = &tail[strings.byte_offset() + 1..];
        }
        Self {
            name: name.into(),
            labels,
            value: value.parse().unwrap(),
        }
    }
}
