//! The chart, as Helm renders it. No cluster takes part.

use std::fs;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::node::Node;
use super::{items, output, read, text, tool, yaml};
use crate::support::daemon::client;
use crate::support::eventually;

const CHART: &str = "deploy/helm/gpuvitals --set image.repository=localhost/gpuvitals";
const OPERATOR: &str = "--api-versions monitoring.coreos.com/v1";

/// The objects, of which those of Kubernetes itself must fit its schemas.
fn render(flags: &str) -> Vec<Value> {
    let rendered = output(&mut tool("helm", &format!("template one {CHART} {flags}")));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let built_in = objects
        .iter()
        .filter(|object| object["apiVersion"] != "monitoring.coreos.com/v1");
    let file = NamedTempFile::with_suffix(".yaml").unwrap();
    fs::write(
        &file,
        built_in
            .map(|object| format!("---\n{object}\n"))
            .collect::<String>(),
    )
    .unwrap();
    output(tool("kubernetes-validate", "--strict").arg(file.path()));
    objects
}

#[track_caller]
fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .rfind(|object| object["kind"] == kind)
        .unwrap()
}

fn pod(objects: &[Value]) -> &Value {
    &find(objects, "DaemonSet")["spec"]["template"]["spec"]
}

fn node(pod: &Value) -> Node {
    let (mut node, container) = (Node::with_image(), &pod["containers"][0]);
    for variable in items(&container["env"]) {
        let value = variable["value"].as_str().unwrap_or("from-the-pod");
        node.variables
            .insert(text(&variable["name"]).into(), value.into());
    }
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]);
        let volume = volume.unwrap();
        let secret = || {
            Some(format!(
                "/secrets/{}",
                volume["secret"]["secretName"].as_str()?
            ))
        };
        let path = volume["hostPath"]["path"].as_str().map(String::from);
        let inside = text(&mount["mountPath"]).to_owned();
        node.mounts
            .extend(path.or_else(secret).map(|path| (inside, path)));
    }
    node
}

#[test]
#[ignore = "needs Helm and kubernetes-validate"]
fn the_chart_carries_the_rules_the_dashboards_and_a_monitor_that_finds_its_pods() {
    output(&mut tool("helm", &format!("lint --strict {CHART}")));
    let objects = render(&format!(
        "{OPERATOR} --set hostPID=true,web.configSecret=tls"
    ));
    assert_eq!(
        find(&objects, "PrometheusRule")["spec"],
        yaml(&read("dashboards/rules.yml"))
    );
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(
        parse(text(
            &find(&objects, "ConfigMap")["data"]["gpuvitals-fleet.json"]
        )),
        parse(&read("dashboards/grafana/fleet.json"))
    );
    let (monitor, service) = (
        &find(&objects, "ServiceMonitor")["spec"],
        find(&objects, "Service"),
    );
    assert_eq!(
        monitor["endpoints"][0]["port"],
        service["spec"]["ports"][0]["name"]
    );
    for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(service["metadata"]["labels"][label], *value);
    }
    let template = &find(&objects, "DaemonSet")["spec"]["template"];
    assert_eq!(service["spec"]["selector"], template["metadata"]["labels"]);
}

#[test]
#[ignore = "needs Helm and kubernetes-validate"]
fn by_default_the_node_reaches_the_daemon_and_benchmarks_wait_for_the_kubelet() {
    let objects = render("");
    assert!(
        objects
            .iter()
            .all(|object| object["kind"] != "ServiceMonitor")
    );
    let node = node(pod(&objects));
    assert_eq!(
        node.inside(&node.variables["GPUVITALS_WORKLOADS_KUBELET_SOCKET"]),
        node.on_host("/var/lib/kubelet/pod-resources/kubelet.sock")
    );
    let daemon = node.start_and_reach();
    let skipped = [("gpu", "1"), ("reason", "holders_unknown")];
    eventually("a run is skipped", || {
        daemon
            .scrape()
            .value("gpu_bench_skips_total", &skipped)
            .filter(|&count| count > 0.0)
    });
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = text(&pod(&objects)["containers"][0][probe]["httpGet"]["path"]);
        assert_eq!(daemon.get(path).0, 200);
    }
}

#[test]
#[ignore = "needs Helm and kubernetes-validate"]
fn without_host_access_there_are_no_benchmarks_and_pushes_come_with_a_token() {
    let objects = render("--set hostAccess=false,push.tokenSecret=pushes");
    let pod = pod(&objects);
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert!(items(&pod["volumes"]).all(|volume| volume["hostPath"].is_null()));
    let node = node(pod);
    assert_eq!(node.variables["GPUVITALS_BENCH_EVERY"], "off");
    let port = &find(&objects, "Service")["spec"]["ports"][0]["port"];
    assert_eq!(
        node.variables["GPUVITALS_PUSH_LISTEN_ADDRESS"],
        format!(":{port}")
    );

    fs::create_dir_all(node.on_host("/secrets/pushes")).unwrap();
    fs::write(
        node.on_host("/secrets/pushes/token"),
        "a-token-for-this-test",
    )
    .unwrap();
    let daemon = node.start();
    let push = json!({"app": "pod", "run": "1", "sequence": 1}).to_string();
    assert_eq!(daemon.push(&push).0, 401);
    let request = client().post(format!("http://{}/api/v1/statistics", daemon.push));
    let request = request.header("Authorization", "Bearer a-token-for-this-test");
    assert_eq!(
        request
            .content_type("application/json")
            .send(&push)
            .unwrap()
            .status(),
        200
    );
}

#[test]
#[ignore = "needs Helm and kubernetes-validate"]
fn a_bare_off_in_yaml_turns_benchmarks_off() {
    let values = NamedTempFile::new().unwrap();
    fs::write(&values, "benchEvery: off\nenv: {GPUVITALS_GPUS: 1}").unwrap();
    let node = node(pod(&render(&format!(
        "--values {}",
        values.path().display()
    ))));
    assert_eq!(node.variables["GPUVITALS_BENCH_EVERY"], "off");
    node.start()
        .await_value("gpuvitals_devices", &[], Some(1.0));
}
