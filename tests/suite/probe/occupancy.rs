//! What the probe child says of who is on a GPU, which no page shows.

use std::fs;
use std::time::Duration;

use gpuvitals::internal::child::{Child, Received};
use gpuvitals::internal::probe::Options;
use gpuvitals::model::{Occupancy, Process};
use serde_json::{Value, json};

use crate::support::gpuvitals;
use crate::support::nvml::Nvml;

fn occupancy(host: &Nvml) -> Occupancy {
    let mut command = gpuvitals();
    host.apply(&mut command).arg("probe");
    let request = json!({"options": Options::default(), "known": [], "survey": true});
    let mut child = Child::<Value>::spawn(command, &request).unwrap();
    while let Received::Message(message) = child.listen(Duration::from_secs(60)) {
        if let Some(occupancy) = message.pointer("/Gpu/1/Slow/2") {
            return serde_json::from_value(occupancy.clone()).unwrap();
        }
    }
    panic!("the probe said nothing of the processes");
}

#[test]
fn each_process_is_listed_once_and_unknown_memory_is_no_number() {
    let host = Nvml::new(1);
    let own = std::process::id();
    fs::write(
        host.processes().join(format!("{}.{own}", host.uuid(0))),
        "7",
    )
    .unwrap();
    host.add_process(0, 11, "C+G", "1 MiB");
    host.add_process(0, 12, "G", "N/A");
    host.add_process(0, 13, "M", "2 MiB");
    let expected = [
        (own, Some(7)),
        (11, Some(1 << 20)),
        (12, None),
        (13, Some(2 << 20)),
    ];
    let expected = expected.map(|(pid, memory_bytes)| Process {
        pid,
        memory_bytes,
        utilization_percent: Some(0),
        ..Process::default()
    });
    assert_eq!(occupancy(&host).processes, Some(expected.into()));

    host.clear_processes(0);
    (100..150).for_each(|pid| host.add_process(0, pid, "C", "1 MiB"));
    assert_eq!(occupancy(&host).processes.unwrap().len(), 51);
}

#[test]
fn what_a_gpu_lacks_is_off_and_what_fails_is_unknown() {
    let host = Nvml::new(1);
    host.set(0, "mig_mode/current_mig", "N/A");
    host.set(0, "compute_mode", "Exclusive_Process");
    host.set(0, "display_active", "error 999");
    host.set(0, "processes", "error 4");
    let expected = Occupancy {
        mig: Some(false),
        exclusive: Some(true),
        ..Occupancy::default()
    };
    assert_eq!(occupancy(&host), expected);

    // Under MIG, the instances answer a user whom the board refuses.
    host.partition(0, &[(1, 0, "1g.10gb", 9728), (2, 0, "1g.10gb", 9728)]);
    host.set(0, "mig_devices/2/processes/0/type", "C");
    host.set(0, "mig_devices/2/processes/0/pid", 5);
    let seen = occupancy(&host);
    assert_eq!((seen.mig, seen.processes.unwrap()[0].pid), (Some(true), 5));
}
