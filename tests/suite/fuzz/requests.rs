//! What comes over a socket: pushes, queries, headers and the kubelet's reply.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use gpuvitals::internal::apps::{Apps, Push, RunStore};
use gpuvitals::internal::exposition::{Exposition, Names};
use gpuvitals::internal::workloads::Device;
use gpuvitals::internal::workloads::sources::kubelet;
use gpuvitals::model::{AppRun, Clock, ManualClock};
use gpuvitals::monitor::LoadMonitor;
use tempfile::TempDir;

use super::{fuzz, fuzz_text};
use crate::support::daemon::{Daemon, Page};

const PUSH: &str = r#"{"app": "train", "run": "72c2", "rank": 0, "sequence": 7, "gpu": "GPU-1", "final": false,
"gpu_statistics": {"cudaToDevCount": 2605, "cudaToDevTime": 136000000}, "allocator": {"limit_bytes": 4096},
"distributed": {"computation_time": 90.0, "communication_time": 10.0, "load_balance_ratio": 0.93},
"instructions": [{"name": "gpu_r'\u00e9", "count": 3, "seconds": 0.5}, {"name": "b", "count": 1, "seconds": 2}]}"#;

struct Nowhere;

impl RunStore for Nowhere {
    fn load(&mut self, _: &Push) -> Option<AppRun> {
        None
    }

    fn keep(&mut self, _: Vec<AppRun>) {}
}

#[test]
fn a_push_gives_a_readable_page_of_finite_values_or_changes_nothing() {
    let clock = Arc::new(ManualClock::default());
    fuzz(3000, &[PUSH], |json| {
        let apps = Apps::new(Vec::new(), Box::new(Nowhere), clock.clone());
        let Ok(push) = Push::from_json(json).and_then(|push| apps.accept(&push).map(|_| push))
        else {
            assert!(apps.tick().is_empty());
            return false;
        };
        let mut monitor = LoadMonitor::new(Duration::from_secs(1));
        apps.tick()
            .into_iter()
            .for_each(|record| monitor.observe(record));
        let page = Exposition::new(vec![Names::Native], "host".into())
            .render(&monitor.snapshot(clock.now()));
        let page = Page::parse(page.unwrap());
        assert!(
            !page
                .find("gpu_app_running_ranks", &[("app", &push.app)])
                .is_empty()
        );
        assert!(
            page.series
                .iter()
                .all(|series| (0.0..f64::INFINITY).contains(&series.value))
        );
        assert_eq!(
            Push::from_json(&serde_json::to_vec(&push).unwrap()),
            Ok(push)
        );
        true
    });
}

/// Whether the request was served. It may not meet with an error of the daemon's own.
fn is_served(address: &str, request: &[u8]) -> bool {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    // The daemon may hang up on a request that it has refused.
    let _ = stream
        .write_all(request)
        .and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut answer);
    assert_ne!(answer.get(9), Some(&b'5'), "{}", answer.escape_ascii());
    answer.get(9) == Some(&b'2')
}

#[test]
fn a_query_is_answered_or_refused() {
    let daemon = Daemon::start(&["--demo", "--gpus=0,1"]);
    let samples = [
        "api/v1/average?metric=gpu_power_watts&gpu=0-1&last=1m&step=5s&exclude_benchmarks=true",
        "api/v1/average?metric=gpu_energy_joules_total&start=1700000000.5&end=2100-01-02T15:04:05Z&step=90d",
        "api/v1/average?metric=gpu_bench_flops_per_second&end=23:59&last=1000d",
        "api/v1/average?metric=gpu_power_watts&start=2020-01-02&step=1h",
        "?gpu=1&range=1h",
    ];
    fuzz(600, &samples, |path| {
        let escape = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/?&=_".contains(&byte) {
            true => char::from(byte).into(),
            false => format!("%{byte:02x}"),
        };
        let path = String::from_iter(path.iter().map(escape));
        is_served(
            &daemon.web,
            format!("GET /{path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes(),
        )
    });
    assert!(!daemon.log().contains("panicked"));
}

#[test]
fn the_headers_that_we_read_are_taken_or_refused() {
    let dir = TempDir::new().unwrap();
    let [config, token] = ["web.yml", "token"].map(|name| dir.path().join(name));
    let hash = bcrypt::hash("b", 4).unwrap();
    std::fs::write(&config, format!("basic_auth_users:\n  a: {hash}\n")).unwrap();
    std::fs::write(&token, "s3cret").unwrap();
    let daemon = Daemon::start_with(|command| {
        command
            .args(["--demo", "--gpus=0", "--web.config.file"])
            .arg(&config);
        command.arg("--push.token-file").arg(&token)
    });
    let scrape = "Authorization: Basic YTpi\r\nAccept-Encoding: br, gzip;q=0.5";
    fuzz(300, &[scrape], |headers| {
        is_served(
            &daemon.web,
            &[b"GET /metrics HTTP/1.1\r\n", headers, b"\r\n\r\n"].concat(),
        )
    });
    let push = "Authorization: Bearer s3cret\r\nContent-Type: application/json; charset=utf-8";
    let head = format!(
        "POST /api/v1/statistics HTTP/1.1\r\nContent-Length: {}\r\n",
        PUSH.len()
    );
    fuzz(1000, &[push], |headers| {
        is_served(
            &daemon.push,
            &[head.as_bytes(), headers, b"\r\n\r\n", PUSH.as_bytes()].concat(),
        )
    });
    assert!(!daemon.log().contains("panicked"));
}

#[test]
fn a_device_id_finds_one_gpu_at_most() {
    let gpus = gpuvitals::internal::probe::demo::gpus();
    let samples = [
        &format!("{}::3", gpus[1].uuid),
        &format!("MIG-{}/5/0", gpus[1].uuid),
        "nvidia6/gi3/vgpu0",
    ];
    fuzz_text(3000, &samples, |id| {
        let Some(device) = Device::of_plugin(id) else {
            return false;
        };
        let found = gpus
            .iter()
            .filter_map(|gpu| device.locate(gpu, &Vec::new()));
        assert!(found.count() <= 1);
        true
    });
}

/// A kubelet that gives each caller the message that is in the returned place.
pub fn serve_pods(socket: &std::path::Path) -> Arc<Mutex<Vec<u8>>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let listener = runtime.block_on(async { tokio::net::UnixListener::bind(socket).unwrap() });
    let place = Arc::new(Mutex::new(Vec::new()));
    let message = place.clone();
    let serve = async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                let message = message.lock().unwrap();
                let data = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                let head = http::Response::builder()
                    .header("grpc-status", "0")
                    .body(());
                let mut body = respond.send_response(head.unwrap(), false).unwrap();
                body.send_data(Bytes::from(data), true).unwrap();
            }
        }
    };
    std::thread::spawn(move || runtime.block_on(serve));
    place
}

/// A pod `p` in `n`, whose container `c` has `GPU-1` of the resource `r`.
pub const POD: &[u8] = b"\x0a\x17\x0a\x01p\x12\x01n\x1a\x0f\x0a\x01c\x12\x0a\x0a\x01r\x12\x05GPU-1";

#[test]
fn a_kubelets_reply_gives_holders_or_a_problem() {
    let dir = TempDir::new().unwrap();
    let socket = dir.path().join("kubelet.sock");
    let reply = serve_pods(&socket);
    fuzz(500, &[POD.repeat(2)], |message| {
        *reply.lock().unwrap() = message.into();
        let listing = kubelet::read(&socket);
        let devices = message.windows(4).filter(|word| word == b"GPU-").count();
        match listing.holds {
            Some(ref holds) => assert!(holds.len() <= devices),
            None => assert!(listing.problem.unwrap().contains("decode")),
        }
        listing.holds.is_some()
    });
}
