//! What the driver says, on its way through the probe's pipe.

use gpuvitals::model::{Record, catalogue};

use super::{damaged, fuzz};
use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::nvml::Nvml;

#[test]
fn any_value_of_the_driver_is_plausible_or_absent_and_costs_no_probe() {
    let host = Nvml::new(2);
    host.add_gpm(1);
    host.add_process(1, 7, "C", "100 MiB");
    let daemon = Daemon::start_with(|command| host.apply(command).arg("--interval=100ms"));
    let mut sound = host.values();
    sound.retain(|path, _| path.starts_with("1/"));
    let mut rounds = Vec::from_iter(sound.iter().map(|(path, value)| {
        let is_text = |bytes: &Vec<u8>| !bytes.contains(&b'\n');
        let others = Vec::from_iter(damaged(20, &[value.as_bytes()]).filter(is_text));
        (path, others)
    }));
    // Each value starts elsewhere in its list, so that a round has faults of all kinds.
    (rounds.iter_mut().enumerate()).for_each(|(n, (_, list))| list.rotate_left(n % 7));
    for round in 0..rounds[0].1.len() {
        host.change(|values| {
            for (path, list) in &rounds {
                let value = String::from_utf8_lossy(&list[round % list.len()]);
                values.insert(path.to_string(), value.into());
            }
        });
        let read_at = || {
            daemon
                .scrape()
                .value("gpu_sample_timestamp_seconds", &[("gpu", "0")])
        };
        let before = read_at();
        eventually("the sound GPU is read", || {
            (read_at() > before).then_some(())
        });
        let page = daemon.scrape();
        assert_eq!(page.value("gpuvitals_probe_crashes_total", &[]), Some(0.0));
        for series in page.series {
            let is_sound = catalogue::find(&series.name)
                .unwrap()
                .is_plausible(series.value);
            assert!(is_sound, "{series:?}");
        }
    }
    assert!(!daemon.log().contains("panicked"));
}

/// The messages themselves are private, and are these types in enums.
#[test]
fn a_line_of_the_pipe_is_refused_or_is_written_again_as_it_was_read() {
    let lines = [
        r#"{"Frame":{"source":"Readings","gpu":"GPU-1","at":{"wall":1700000000000,"monotonic":{"secs":5,"nanos":7}},"samples":[
            {"metric":"gpu_power_watts","labels":null,"value":412.75},{"metric":"gpu_fan_speed_ratio","labels":["0"],"value":0.3}]}}"#,
        r#"{"Inventory":[{"index":0,"uuid":"GPU-1","name":"H100","driver_version":"580.1","pci_bus_id":null,"minor":3}]}"#,
    ];
    fuzz(3000, &lines, |line| {
        let Ok(record) = serde_json::from_slice::<Record>(line) else {
            return false;
        };
        let again = serde_json::to_vec(&record).unwrap();
        assert_eq!(serde_json::from_slice::<Record>(&again).unwrap(), record);
        true
    });
}
