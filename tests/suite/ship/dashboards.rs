//! The dashboards' queries and the rules, on a real Prometheus. No Grafana takes part.

use std::collections::BTreeMap;
use std::fs;

use gpuvitals::model::catalogue;
use serde_json::{Value, json};

use super::{items, output, read, text, tool, yaml};
use crate::support::daemon::Daemon;
use crate::support::prometheus::Prometheus;
use crate::support::{eventually, repository};

/// The configuration that Compose ships, for these daemons and this interval.
pub fn watching(daemons: &[Daemon], interval: &str) -> Prometheus {
    let mut configuration = yaml(&read("deploy/compose/prometheus.yml"));
    let targets: Vec<&String> = daemons.iter().map(|daemon| &daemon.web).collect();
    configuration["scrape_configs"][0]["static_configs"] = json!([{"targets": targets}]);
    configuration["global"] = json!({"scrape_interval": interval, "evaluation_interval": interval});
    configuration["rule_files"] = json!([repository().join("dashboards/rules.yml")]);
    Prometheus::start(&configuration)
}

/// The first series of a query, once there is one.
fn first(prometheus: &Prometheus, query: &str) -> Value {
    eventually(&format!("{query} has data"), || {
        let answer = prometheus.api("query", ("query", query))?;
        let series = &answer["result"][0];
        (!series.is_null() && series["value"][1] != "NaN").then(|| series.clone())
    })
}

/// Fills in a dashboard's variables as Grafana does before anything is chosen, and runs each query.
pub fn run_every_query(prometheus: &Prometheus) -> usize {
    let mut queries = 0;
    for file in fs::read_dir(repository().join("dashboards/grafana")).unwrap() {
        let board = fs::read_to_string(file.unwrap().path()).unwrap();
        let board: Value = serde_json::from_str(&board).unwrap();
        let mut chosen = BTreeMap::from([
            ("__rate_interval", "1m".to_owned()),
            ("__range", "1h".into()),
        ]);
        let fill = |query: &str, chosen: &BTreeMap<&str, String>| {
            let replace = |query: String, (name, value): (_, &String)| {
                query.replace(&format!("${name}"), value)
            };
            let filled = chosen.iter().fold(query.into(), replace);
            assert!(!filled.contains('$'), "{filled}");
            filled
        };
        for variable in
            items(&board["templating"]["list"]).filter(|variable| variable["type"] == "query")
        {
            let call = text(&variable["query"])
                .strip_prefix("label_values(")
                .unwrap();
            let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
            let labelled = format!(
                r#"{} and on ({label}) {{{label}!=""}}"#,
                fill(series, &chosen)
            );
            let offered = first(prometheus, &labelled)["metric"][label].take();
            let value = variable["allValue"].as_str().unwrap_or(text(&offered));
            chosen.insert(text(&variable["name"]), value.into());
        }
        for target in items(&board["panels"]).flat_map(|panel| items(&panel["targets"])) {
            let query = fill(text(&target["expr"]), &chosen);
            let labels = &first(prometheus, &query)["metric"];
            let legend = target["legendFormat"].as_str().unwrap_or_default();
            // Only pods have a namespace.
            for label in legend
                .split("{{")
                .filter_map(|rest| Some(rest.split_once("}}")?.0))
            {
                assert!(
                    labels[label].is_string() || label == "namespace",
                    "{query} lacks {label}"
                );
            }
            queries += 1;
        }
    }
    queries
}

#[test]
#[ignore = "needs Prometheus"]
fn every_query_has_data_in_the_demo_and_only_its_slow_gpu_raises_alerts() {
    let daemons = [
        Daemon::start(&["--demo"]),
        Daemon::start(&["--demo", "--demo.healthy"]),
    ];
    // The interval is also the time that a scrape may take.
    let prometheus = watching(&daemons, "4s");
    prometheus.values("max_over_time(up[1h]) == 1", 2);
    assert!(run_every_query(&prometheus) > 80);
    let slow = &daemons[0].web;
    prometheus.assert_answers(
        &format!(r#"ALERTS{{instance="{slow}", gpu="5"}}"#),
        &[1.0, 1.0],
    );
    prometheus.assert_answers("count(last_over_time(ALERTS[1h]))", &[2.0]);
}

#[test]
#[ignore = "needs Prometheus"]
fn the_rules_pass_their_tests() {
    output(&mut tool(
        "promtool",
        "test rules dashboards/rules.test.yml",
    ));
}

#[test]
fn each_rule_is_tested_and_documented_and_names_only_metrics_that_exist() {
    let (file, tests) = (
        yaml(&read("dashboards/rules.yml")),
        read("dashboards/rules.test.yml"),
    );
    let page = read("docs/reference/alerts.md");
    for rule in items(&file["groups"]).flat_map(|group| items(&group["rules"])) {
        let name = rule["alert"].as_str().or(rule["record"].as_str()).unwrap();
        assert!(
            page.contains(&format!("`{name}`")),
            "{name} is not documented"
        );
        if rule["alert"].is_string() {
            assert!(tests.contains(name), "{name} is not tested");
            assert!(
                rule["annotations"]["description"].is_string(),
                "{name} does not say what to do"
            );
        }
        let words = text(&rule["expr"]).split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        for metric in
            words.filter(|word| word.starts_with("gpu_") || word.starts_with("gpuvitals_"))
        {
            assert!(catalogue::find(metric).is_some(), "{metric}");
        }
    }
}
