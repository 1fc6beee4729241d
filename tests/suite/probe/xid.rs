use super::{GPU_0, GPU_1, events, watch};
use crate::support::nvml::{LOST, Nvml};

const COUNT: &str = "gpu_xid_errors_total";

#[test]
fn every_xid_is_counted_stamped_and_stored_and_the_first_is_a_rise() {
    let host = Nvml::new(2);
    let mut daemon = watch(&host, &[]);
    let fallen = [("gpu", "1"), ("xid", "79")];
    daemon.await_value(COUNT, &fallen, Some(0.0));
    let start = daemon
        .await_value("gpu_xid_last_code", GPU_0, Some(0.0))
        .value("gpu_sample_timestamp_seconds", GPU_0);
    host.xid(1, 31);
    host.xid(1, 31);
    host.set(1, "fault", LOST);
    host.xid(1, 79);
    daemon.await_value(COUNT, &fallen, Some(1.0));
    let page = daemon.await_value("gpu_up", GPU_1, Some(0.0));
    assert_eq!(page.value(COUNT, &[("xid", "31")]), Some(2.0));
    assert_eq!(page.value(COUNT, &[("gpu", "0"), ("xid", "79")]), Some(0.0));
    assert_eq!(page.value("gpu_xid_last_code", GPU_1), Some(79.0));
    let seen = page.value(
        "gpu_xid_timestamp_seconds",
        &[("meaning", "GPU has fallen off the bus")],
    );
    assert!(seen.is_some() && seen >= start.map(|start| start - 1.0));
    daemon.stop();
    let codes: Vec<i64> = events(&daemon).iter().filter_map(|event| event.1).collect();
    assert_eq!(codes, [31, 31, 79]);
}

#[test]
fn the_kernel_log_adds_what_nvml_leaves_out_and_nothing_twice() {
    let host = Nvml::new(2);
    host.log_xid(1, 13);
    let daemon = watch(&host, &[]);
    daemon.await_value("gpu_xid_last_code", GPU_1, Some(0.0));
    host.log_xid(1, 45);
    host.xid(1, 45);
    host.log_xid(1, 62);
    host.xid(1, 43);
    daemon.await_value(COUNT, &[("gpu", "1"), ("xid", "62")], Some(1.0));
    let page = daemon.await_value(COUNT, &[("xid", "43")], Some(1.0));
    assert_eq!(page.value(COUNT, &[("xid", "45")]), Some(1.0));
    assert_eq!(page.value(COUNT, &[("xid", "13")]), None);
}

#[test]
fn a_flood_is_counted_in_full_and_hides_no_other_code() {
    let host = Nvml::new(1);
    let mut daemon = watch(&host, &[]);
    daemon.await_value("gpu_xid_last_code", &[], Some(0.0));
    (0..2000).for_each(|_| host.xid(0, 13));
    host.xid(0, 48);
    let page = daemon.await_value(COUNT, &[("xid", "48")], Some(1.0));
    assert_eq!(page.value(COUNT, &[("xid", "13")]), Some(2000.0));
    daemon.stop();
    let events = events(&daemon);
    assert!(
        events.len() < 100 && events.contains(&("xid".into(), Some(48))),
        "{events:?}"
    );
}

#[test]
fn a_gpu_that_cannot_be_listened_to_claims_no_zero_and_leaves_the_others_heard() {
    let host = Nvml::new(2);
    host.set(1, "events", "error 3");
    let daemon = watch(&host, &[]);
    daemon.await_value("gpu_xid_last_code", GPU_0, Some(0.0));
    host.xid(0, 31);
    let page = daemon.await_value(COUNT, &[("xid", "31")], Some(1.0));
    assert!(page.find(COUNT, GPU_1).is_empty());
}
