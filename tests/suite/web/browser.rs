//! The status page in Chromium, which is driven over the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::status::{NAME, oddly_named};
use super::{Site, users};
use crate::support::eventually;

struct Browser {
    process: Child,
    messages: BufReader<ChildStdout>,
    /// Empty until there is a tab.
    session: Value,
    /// What Chromium has logged, such as a broken content security policy or a missing file.
    complaints: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    fn open(width: u32, url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut process = Command::new("sh")
            .args([
                "-c",
                r#"exec chromium-headless-shell "$@" 3<&0 4>&1 >&2"#,
                "sh",
            ])
            .args([
                "--remote-debugging-pipe",
                "--no-sandbox",
                "--disable-gpu",
                "--no-proxy-server",
            ])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut browser = Self {
            messages: BufReader::new(process.stdout.take().unwrap()),
            process,
            session: json!(""),
            complaints: Vec::new(),
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", tab)["sessionId"].take();
        let screen =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", screen);
        browser.call("Log.enable", json!({}));
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    /// Null if the call failed, as it may while a page loads.
    fn call(&mut self, method: &str, params: Value) -> Value {
        let call = json!({"id": 1, "sessionId": self.session, "method": method, "params": params});
        let _ = write!(self.process.stdin.as_ref().unwrap(), "{call}\0");
        loop {
            let mut message = Vec::new();
            self.messages.read_until(0, &mut message).unwrap();
            message
                .pop()
                .expect("chromium-headless-shell is on PATH, and runs");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            } else if message["method"] == "Log.entryAdded" {
                self.complaints.push(message);
            }
        }
    }

    fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    #[track_caller]
    fn await_text(&mut self, selector: &str, text: &str) {
        let script = format!(
            "document.readyState == 'complete' && document.querySelector({selector:?}).innerText"
        );
        eventually(&format!("{selector} shows {text:?}"), || {
            self.evaluate(&script)
                .as_str()?
                .contains(text)
                .then_some(())
        });
    }

    fn click(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()"));
    }

    #[track_caller]
    fn assert_fits(&mut self) {
        let outside = "[...document.querySelectorAll('body *')]
            .filter(each => each.getBoundingClientRect().right > innerWidth)
            .map(each => each.tagName)";
        assert_eq!(self.evaluate(outside), json!([]));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends its other processes and itself once the pipe closes.
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_and_its_links_work_on_any_screen_behind_a_password() {
    let site = Site::new(&users("reader", "right"));
    let daemon = site.serve();
    for width in [320, 900, 1280] {
        let mut browser = Browser::open(width, &format!("http://reader:right@{}/", daemon.web));
        browser.await_text("#benchmarks", "below its siblings");
        browser.await_text("#workloads", "demo-");
        browser.assert_fits();
        let columns = "getComputedStyle(document.querySelector('article')).gridTemplateColumns.split(' ').length";
        assert_eq!(browser.evaluate(columns), if width == 320 { 2 } else { 5 });

        browser.click("#gpu-5 a");
        browser.await_text("h1", "GPU 5");
        browser.click("nav a:nth-child(2)");
        browser.await_text("[aria-current]", "1h");
        browser.await_text("#benchmarks", "memory_copy");
        browser.assert_fits();
        assert_eq!(browser.complaints, [Value::Null; 0]);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn an_open_page_follows_the_gpus_and_says_when_the_daemon_is_gone() {
    let (host, _jobs, mut daemon) = oddly_named();
    let mut browser = Browser::open(1280, &format!("http://{}/", daemon.web));
    browser.await_text("#gpu-0 b", "0.0 %");
    host.set(0, "utilization/gpu_util", "42 %");
    browser.await_text("#gpu-0 b", "42.0 %");
    for place in ["h1", "#gpu-1", "#workloads"] {
        browser.await_text(place, NAME);
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('i').length"), 0);
    assert_eq!(browser.complaints, [Value::Null; 0]);
    assert_eq!(
        browser.evaluate("document.getElementById('stale').hidden"),
        true
    );

    daemon.stop();
    browser.await_text("#stale:not([hidden])", "out of date");
}
