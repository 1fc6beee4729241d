//! `deploy/compose`, as Compose itself reads it. No Docker engine takes part.

use std::path::Path;

use serde_json::{Value, json};

use super::node::{Node, assert_only_gpu_1_is_benchmarked};
use super::{items, output, read, text, tool, yaml};

fn services(files: &str) -> Value {
    let mut compose = tool("docker-compose", &format!("{files} config --format json"));
    let project = output(compose.current_dir(crate::support::repository().join("deploy/compose")));
    serde_json::from_str::<Value>(&project).unwrap()["services"].take()
}

fn node(service: &Value) -> Node {
    let mut node = Node::with_image();
    for (name, value) in service["environment"].as_object().unwrap() {
        node.variables.insert(name.clone(), text(value).into());
    }
    for bind in items(&service["volumes"]).filter(|volume| volume["type"] == "bind") {
        node.mounts
            .insert(text(&bind["target"]).into(), text(&bind["source"]).into());
    }
    node
}

#[test]
#[ignore = "needs Docker Compose"]
fn the_host_reaches_the_daemon_and_reservations_steer_its_benchmarks() {
    let node = node(&services("")["gpuvitals"]);
    assert_only_gpu_1_is_benchmarked(&node.start_and_reach());
}

#[test]
#[ignore = "needs Docker Compose"]
fn the_demo_needs_no_gpu_and_nothing_of_the_host() {
    let service = &services("--file compose.yaml --file demo.yaml")["gpuvitals"];
    assert_eq!([&service["deploy"], &service["user"]], [&Value::Null; 2]);
    let node = node(service);
    assert!(node.mounts.is_empty());
    node.start()
        .await_value("gpuvitals_devices", &[], Some(8.0));
}

#[test]
#[ignore = "needs Docker Compose"]
fn the_services_find_each_other_and_their_files_on_loopback() {
    let services = services("");
    let file = |name: &str| yaml(&read(&format!("deploy/compose/{name}.yml")));
    let daemon = &services["gpuvitals"]["environment"]["GPUVITALS_WEB_LISTEN_ADDRESS"];
    let job = &file("prometheus")["scrape_configs"][0];
    assert_eq!(job["static_configs"][0]["targets"], json!([daemon]));
    let mut flags = items(&services["prometheus"]["command"]).map(text);
    let prometheus = flags.find_map(|flag| flag.strip_prefix("--web.listen-address="));
    let source = &file("grafana/datasource")["datasources"][0];
    assert_eq!(text(&source["url"]).strip_prefix("http://"), prometheus);
    let grafana = &services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"];
    for address in [text(daemon), prometheus.unwrap(), text(grafana)] {
        assert!(address.starts_with("127.0.0.1"), "{address}");
    }

    let folder = &file("grafana/dashboards")["providers"][0]["options"]["path"];
    assert!(items(&services["grafana"]["volumes"]).any(|volume| volume["target"] == *folder));
    for name in ["prometheus", "grafana"] {
        for bind in items(&services[name]["volumes"]).filter(|volume| volume["type"] == "bind") {
            assert!(Path::new(text(&bind["source"])).exists(), "{bind}");
        }
    }
    output(&mut tool(
        "promtool",
        "check config --syntax-only deploy/compose/prometheus.yml",
    ));
}
