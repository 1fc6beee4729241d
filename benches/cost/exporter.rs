//! A running exporter, ours or all-smi: its scrapes, its CPU time between them and its memory.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::common::process::{Process, cpu_seconds, family, proc_field};
use crate::common::{median, report};
use crate::host::Host;
use crate::support::daemon::Daemon;
use crate::support::eventually;

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

enum Program {
    Ours(Box<Daemon>),
    AllSmi(Process),
}

pub struct Exporter<'a> {
    host: &'a Host,
    program: Program,
}

/// One connection that is kept open, as Prometheus does.
pub struct Scraper(BufReader<Box<dyn Stream>>);

impl Scraper {
    pub fn get(&mut self, path: &str, encoding: &str) -> Vec<u8> {
        let request =
            format!("GET {path} HTTP/1.1\r\nHost: a\r\nAccept-Encoding: {encoding}\r\n\r\n");
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let lines = (&mut self.0).lines().map(Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        assert!(head[0].contains(" 200 "), "{path}: {head:?}");
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        body
    }

    fn page(&mut self) -> String {
        String::from_utf8(self.get("/metrics", "identity")).unwrap()
    }
}

/// Drops a program from the page cache, as after a boot. Linux maps more of a file that was just
/// written, so memory would depend on which contender was built last.
fn uncache(program: &Path) {
    let file = fs::File::open(program).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

impl<'a> Exporter<'a> {
    /// With the defaults, but on loopback.
    pub fn ours(host: &'a Host, flags: &[&str]) -> Self {
        let daemon = Daemon::start_with(|command| {
            uncache(command.get_program().as_ref());
            host.apply(command.env_remove("GPUVITALS_BENCH_EVERY").args(flags))
        });
        let program = Program::Ours(Box::new(daemon));
        Self { host, program }
    }

    /// On a Unix socket, as its port would be open on every interface, and without its call to a
    /// cloud's metadata service. It loads NVML only if `nvidia-smi` lists a GPU.
    pub fn all_smi(host: &'a Host) -> Self {
        let script = host.nvml.path("lib/nvidia-smi");
        fs::write(&script, "#!/bin/sh\necho 'GPU 0: Stand-in GPU'\n").unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!(
            "{}:{}",
            host.nvml.path("lib").display(),
            std::env::var("PATH").unwrap()
        );
        let mut places = std::env::split_paths(&path).map(|dir| dir.join("all-smi"));
        let program = places
            .find(|file| file.exists())
            .expect("all-smi is on the PATH");
        uncache(&program);
        let mut command = Command::new(program);
        command.args(["api", "--port=0", "--interval=1", "--socket"]);
        command.arg(host.nvml.path("all-smi.sock"));
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", host.nvml.path("home"));
        command
            .env("AWS_METADATA_CHECK_ENABLED", "0")
            .stdout(Stdio::null());
        let process = host.apply(&mut command).spawn().unwrap();
        let program = Program::AllSmi(Process(process));
        Self { host, program }
    }

    pub fn connect(&self) -> Scraper {
        Scraper(BufReader::new(match &self.program {
            Program::Ours(daemon) => Box::new(TcpStream::connect(&daemon.web).unwrap()),
            Program::AllSmi(_) => Box::new(eventually("all-smi listens", || {
                UnixStream::connect(self.host.nvml.path("all-smi.sock")).ok()
            })),
        }))
    }

    fn pid(&self) -> u32 {
        match &self.program {
            Program::Ours(daemon) => daemon.id(),
            Program::AllSmi(process) => process.0.id(),
        }
    }

    /// Of the exporter and its children: outside the driver, and inside.
    fn cpu_seconds(&self) -> [f64; 2] {
        let pids = family(self.pid());
        let driver: f64 = pids.iter().map(|&pid| self.host.driver_seconds(pid)).sum();
        [
            pids.into_iter().map(cpu_seconds).sum::<f64>() - driver,
            driver,
        ]
    }

    pub fn mebibytes(&self) -> f64 {
        self.total("Pss:")
    }

    fn total(&self, field: &str) -> f64 {
        let pss = |pid| proc_field(&format!("/proc/{pid}/smaps_rollup"), field).unwrap();
        family(self.pid()).into_iter().map(pss).sum::<f64>() / 1024.0
    }

    /// The median CPU time of lone requests, in milliseconds.
    pub fn lone(&self, path: &str, encoding: &str, times: usize) -> f64 {
        let mut scraper = self.connect();
        let one = |_| {
            let before = cpu_seconds(self.pid());
            scraper.get(path, encoding);
            // The server's work does not end with its last byte.
            sleep(Duration::from_millis(3));
            let spent = cpu_seconds(self.pid()) - before;
            sleep(Duration::from_millis(130));
            spent * 1e3
        };
        median((0..times).map(one).collect())
    }

    pub fn measure(&self, who: &str) {
        let last_gpu = self.host.nvml.uuid(self.host.gpus - 1);
        eventually("every GPU is on the page", || {
            self.connect().page().contains(&last_gpu).then_some(())
        });
        sleep(Duration::from_secs(12));
        let mut scraper = self.connect();
        let page = scraper.page();
        let series = page
            .lines()
            .filter(|line| !line.starts_with('#') && !line.is_empty());
        let series = series.count() as f64;
        report(who, "series", series);

        let (before, start) = (self.cpu_seconds(), Instant::now());
        for _ in 0..4 {
            scraper.get("/metrics", "gzip");
            sleep(Duration::from_secs(15));
        }
        let (after, seconds) = (self.cpu_seconds(), start.elapsed().as_secs_f64());
        let [own, driver] = [0, 1].map(|n| (after[n] - before[n]) / seconds * 100.0);
        assert!(driver > 0.0, "the stand-in has not counted its time");
        report(who, "% of a core, scraped every 15 s", own);
        report(who, "% of a core more, inside the stand-in", driver);
        report(who, "PSS, MiB", self.mebibytes());
        report(who, "of that, not from files", self.total("Pss_Anon:"));

        for encoding in ["identity", "gzip"] {
            let bytes = scraper.get("/metrics", encoding).len();
            report(who, &format!("{encoding}: kB a page"), bytes as f64 / 1e3);
            let lone = self.lone("/metrics", encoding, 60);
            report(who, &format!("{encoding}: CPU ms, a lone scrape"), lone);
            let before = self.cpu_seconds()[0];
            (0..3000).for_each(|_| drop(scraper.get("/metrics", encoding)));
            let busy = (self.cpu_seconds()[0] - before) / 3.0;
            report(who, &format!("{encoding}: CPU ms, one of many"), busy);
            report(
                who,
                &format!("{encoding}: CPU µs a series, lone"),
                lone * 1e3 / series,
            );
        }
    }
}

/// The hour's 3,600 ticks come at ten a second.
pub fn memory_with_an_hour_unsealed(host: &Host) {
    // The head is sealed after each whole hour.
    let left = 3600 - jiff::Timestamp::now().as_second() as u64 % 3600;
    sleep(Duration::from_secs(if left < 400 { left + 15 } else { 0 }));
    let exporter = Exporter::ours(host, &["--interval=100ms"]);
    let mut scraper = exporter.connect();
    for _ in 0..240 {
        scraper.get("/metrics", "gzip");
        sleep(Duration::from_millis(1500));
    }
    report(
        "gpuvitals",
        "PSS, MiB, after 3,600 ticks",
        exporter.mebibytes(),
    );
    for path in [
        "/api/v1/average?metric=gpu_power_watts&step=1s",
        "/?range=1h",
    ] {
        let what = format!("CPU ms, {}", path.trim_start_matches("/api/v1/"));
        report(
            "3,600 ticks unsealed",
            &what,
            exporter.lone(path, "gzip", 9),
        );
    }
    sleep(Duration::from_secs(15));
    report(
        "gpuvitals",
        "PSS, MiB, 15 s after those queries",
        exporter.mebibytes(),
    );
}
