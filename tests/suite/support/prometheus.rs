//! A real Prometheus on a free loopback port.

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::daemon::{Daemon, Page, client, status_and_body};
use super::eventually;

pub struct Prometheus {
    process: Child,
    home: TempDir,
}

impl Prometheus {
    pub fn scraping(daemon: &Daemon) -> Self {
        let job = json!({"job_name": "gpuvitals", "scrape_interval": "1s", "static_configs": [{"targets": [daemon.web]}]});
        Self::start(&json!({"scrape_configs": [job]}))
    }

    /// Every target in `configuration` must be on loopback.
    pub fn start(configuration: &Value) -> Self {
        let home = TempDir::new().unwrap();
        fs::write(
            home.path().join("prometheus.yml"),
            configuration.to_string(),
        )
        .unwrap();
        let process = Command::new("prometheus")
            .current_dir(&home)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            .stderr(File::create(home.path().join("log")).unwrap())
            .spawn()
            .expect("prometheus is on PATH");
        Self { process, home }
    }

    fn address(&self) -> Option<String> {
        let log = fs::read_to_string(self.home.path().join("log")).unwrap();
        let (_, rest) = log.split_once(r#""Listening on" address="#)?;
        Some(rest.split_once(char::is_whitespace)?.0.into())
    }

    pub fn own_metrics(&self) -> Page {
        let request = client().get(format!("http://{}/metrics", self.address().unwrap()));
        Page::parse(status_and_body(request.call().unwrap()).1)
    }

    /// The `data` of an answer; `None` while Prometheus starts.
    pub fn api(&self, path: &str, parameter: (&str, &str)) -> Option<Value> {
        let address = self.address()?;
        let request = client().get(format!("http://{address}/api/v1/{path}"));
        match status_and_body(request.query(parameter.0, parameter.1).call().unwrap()) {
            (200, body) => Some(serde_json::from_str::<Value>(&body).unwrap()["data"].take()),
            (503, _) => None,
            (status, body) => panic!("{parameter:?}: {status} {body}"),
        }
    }

    /// Waits for the query to give so many values, and returns them in rising order.
    pub fn values(&self, query: &str, count: usize) -> Vec<f64> {
        eventually(&format!("{query} has {count} series"), || {
            let data = self.api("query", ("query", query))?;
            let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
            let mut values: Vec<f64> = data["result"].as_array()?.iter().map(value).collect();
            values.sort_by(f64::total_cmp);
            (values.len() == count).then_some(values)
        })
    }

    pub fn assert_answers(&self, query: &str, expected: &[f64]) {
        assert_eq!(self.values(query, expected.len()), expected, "{query}");
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
