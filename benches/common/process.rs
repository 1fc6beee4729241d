//! Starts the contenders on loopback, and reads what they cost from /proc.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// A number from a file of `name: number` lines.
pub fn proc_field(file: &str, name: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// User and system time, of all threads past and present.
pub fn cpu_seconds(pid: u32) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32));
    Duration::from(clock.unwrap().now().unwrap()).as_secs_f64()
}

/// A process and its children.
pub fn family(pid: u32) -> Vec<u32> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parent = |pid| proc_field(&format!("/proc/{pid}/status"), "PPid:");
    pids.filter(|&each| each == pid || parent(each) == Some(pid.into()))
        .collect()
}

pub fn bytes_under(path: &Path) -> f64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|e| bytes_under(&e.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0.0, |file| file.len() as f64),
    }
}

pub fn client() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().into()
}

/// Dropping it ends the process.
pub struct Process(pub Child);

impl Process {
    fn stat(&self) -> Vec<String> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields.map(Into::into).collect()
    }

    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(self.0.id())
    }

    pub fn peak_mebibytes(&self) -> Option<f64> {
        Some(proc_field(&format!("/proc/{}/status", self.0.id()), "VmHWM:")? / 1024.0)
    }

    /// Waits for success, and gives the CPU time and the peak memory.
    pub fn finish(mut self) -> (f64, f64) {
        let mut peak = 0.0;
        while self.stat()[0] != "Z" {
            peak = self.peak_mebibytes().unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(1));
        }
        let cpu = self.cpu_seconds();
        assert!(self.0.wait().unwrap().success());
        (cpu, peak)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub process: Process,
    pub url: String,
}

impl Server {
    /// Gives `command` a free port through `address_flag`, and waits until `ready` answers.
    pub fn start(command: &mut Command, address_flag: &str, ready: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        command
            .arg(format!("{address_flag}={address}"))
            .stderr(Stdio::null());
        let spawned = command
            .spawn()
            .unwrap_or_else(|e| panic!("{command:?}: {e}"));
        let (mut process, url) = (Process(spawned), format!("http://{address}"));
        while client().get(format!("{url}{ready}")).call().is_err() {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} ended");
            std::thread::sleep(Duration::from_millis(100));
        }
        Self { process, url }
    }

    pub fn get(&self, client: &ureq::Agent, path: &str) -> String {
        let request = client.get(format!("{}{path}", self.url));
        request.call().unwrap().body_mut().read_to_string().unwrap()
    }

    /// Ends it the way that lets it save.
    pub fn stop(mut self) {
        let pid = rustix::process::Pid::from_child(&self.process.0);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        self.process.0.wait().unwrap();
    }
}
