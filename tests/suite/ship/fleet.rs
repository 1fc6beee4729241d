//! A hundred demo hosts under one Prometheus, and the figures of docs/internals/fleet.md.

use std::time::Duration;

use super::dashboards::{run_every_query, watching};
use crate::support::daemon::{Daemon, client};

const HOSTS: usize = 100;
const GPUS: f64 = 8.0 * HOSTS as f64;
const SLOW_HOST: usize = 61;
const SCRAPING: Duration = Duration::from_secs(300);

#[test]
#[ignore = "takes minutes"]
fn by_hand_the_fleet_rule_finds_the_one_slow_gpu_among_800() {
    let start = |host| match host {
        SLOW_HOST => Daemon::start(&["--demo", "--interval=5s"]),
        _ => Daemon::start(&["--demo", "--interval=5s", "--demo.healthy"]),
    };
    let daemons: Vec<Daemon> = (0..HOSTS).map(start).collect();
    let prometheus = watching(&daemons, "15s");
    std::thread::sleep(SCRAPING);
    prometheus.assert_answers("sum(gpu_up)", &[GPUS]);
    let compared = r#"count(gpu:gpu_bench_result:ratio_to_model_median{benchmark="fp32"})"#;
    prometheus.assert_answers(compared, &[GPUS]);
    let slow = format!(r#"instance="{}", gpu="5""#, daemons[SLOW_HOST].web);
    let found = format!(r#"ALERTS{{alertname="GpuSlowForItsModel", alertstate="firing", {slow}}}"#);
    prometheus.assert_answers(&found, &[1.0]);
    // The other is its own host's verdict.
    prometheus.assert_answers("count(last_over_time(ALERTS[1h]))", &[2.0]);

    let figure = |query: &str| prometheus.values(query, 1)[0];
    println!(
        "scrapes that succeeded: {}",
        figure("avg(avg_over_time(up[1h]))")
    );
    println!(
        "series a GPU: {}",
        figure("sum(scrape_samples_scraped)") / GPUS
    );
    println!(
        "recorded series a GPU: {}",
        figure(r#"count({__name__=~".+:.+"})"#) / GPUS
    );
    for encoding in ["identity", "gzip"] {
        let request = client().get(format!("http://{}/metrics", daemons[0].web));
        let mut response = request.header("Accept-Encoding", encoding).call().unwrap();
        let page = response.body_mut().read_to_vec().unwrap();
        println!("bytes a GPU and scrape, {encoding}: {}", page.len() / 8);
    }
    let memory = prometheus
        .own_metrics()
        .value("process_resident_memory_bytes", &[]);
    println!(
        "Prometheus's resident bytes a GPU: {:.0}",
        memory.unwrap() / GPUS
    );
    run_every_query(&prometheus);
}
