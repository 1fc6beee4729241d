use super::*;
use crate::model::catalogue::readings::{POWER, SM_CLOCK, UTILIZATION};
use crate::model::{Sample, Timestamp};

fn at(seconds: f64) -> Moment {
    Moment::default() + Duration::from_secs_f64(3000.0 + seconds)
}

fn gpu(index: u32) -> Gpu {
    Gpu {
        index,
        uuid: format!("GPU-{index}").as_str().into(),
        name: "Test".into(),
        driver_version: "1".into(),
        pci_bus_id: None,
        minor: None,
    }
}

fn monitor() -> LoadMonitor {
    let mut monitor = LoadMonitor::new(Duration::from_secs(1));
    monitor.observe(Record::Inventory(vec![gpu(0), gpu(1)]));
    monitor
}

fn frame(source: Source, index: u32, at: Moment, metric: &'static Metric, value: f64) -> Frame {
    Frame {
        source,
        gpu: Some(gpu(index).uuid),
        at,
        samples: vec![Sample::new(metric, value)],
    }
}

fn read(monitor: &mut LoadMonitor, seconds: f64, metric: &'static Metric, value: f64) {
    take(
        monitor,
        frame(Source::Readings, 0, at(seconds), metric, value),
    );
}

fn take(monitor: &mut LoadMonitor, mut frame: Frame) {
    monitor.integrate(&mut frame);
    monitor.observe(Record::Frame(frame));
}

fn values(monitor: &LoadMonitor, metric: &'static Metric, now: Moment) -> Vec<f64> {
    let snapshot = monitor.snapshot(now);
    let all = snapshot.series().into_iter();
    let wanted = all.filter(|series| series.metric == metric);
    wanted.map(|series| series.value).collect()
}

#[test]
fn a_silent_gpu_goes_down_and_loses_only_its_readings() {
    let mut monitor = monitor();
    read(&mut monitor, 0.0, &POWER, 70.0);
    take(
        &mut monitor,
        frame(Source::Probe, 0, at(0.0), &SM_CLOCK, 3.0),
    );
    take(
        &mut monitor,
        frame(Source::Readings, 1, at(4.0), &POWER, 80.0),
    );
    assert_eq!(values(&monitor, &derived::UP, at(4.9)), [1.0, 1.0]);

    let later = at(5.0);
    assert_eq!(values(&monitor, &derived::UP, later), [0.0, 1.0]);
    assert_eq!(values(&monitor, &POWER, later), [80.0]);
    assert_eq!(values(&monitor, &derived::POWER_PEAK, later), [80.0]);
    assert_eq!(values(&monitor, &SM_CLOCK, later), [3.0]);
    assert_eq!(
        values(&monitor, &derived::SAMPLE_TIMESTAMP, later),
        [3000.0, 3004.0]
    );
    assert_eq!(monitor.readings(&gpu(0).uuid, later), None);
}

#[test]
fn a_jump_of_the_wall_clock_expires_nothing() {
    let mut monitor = monitor();
    read(&mut monitor, 0.0, &POWER, 70.0);
    let next_year = Moment {
        wall: Timestamp(32_000_000_000),
        ..at(1.0)
    };
    assert_eq!(values(&monitor, &POWER, next_year), [70.0]);
}

#[test]
fn a_frame_replaces_the_last_one_whole() {
    let mut monitor = monitor();
    read(&mut monitor, 0.0, &POWER, 70.0);
    read(&mut monitor, 1.0, &SM_CLOCK, 5.0);
    assert_eq!(values(&monitor, &POWER, at(1.0)), [0.0; 0]);
}

#[test]
fn each_window_averages_its_own_span() {
    let mut monitor = monitor();
    for second in 0..1800 {
        let busy = second >= 1770;
        read(&mut monitor, second.into(), &UTILIZATION, busy.into());
    }
    assert_eq!(
        values(&monitor, &derived::UTILIZATION_AVERAGE, at(1799.0)),
        [0.5, 0.1, 0.033333]
    );
}

#[test]
fn averages_are_weighted_by_time() {
    let mut monitor = monitor();
    read(&mut monitor, 0.0, &POWER, 100.0);
    read(&mut monitor, 3.0, &POWER, 500.0);
    let average = monitor.average(&gpu(0).uuid, &POWER, Window::OneMinute, at(3.0));
    assert_eq!(average, Some(400.0));
}

#[test]
fn what_was_not_seen_has_no_average() {
    let mut monitor = monitor();
    read(&mut monitor, 0.0, &POWER, 100.0);
    let average = |index, metric, window, seconds| {
        monitor.average(&gpu(index).uuid, metric, window, at(seconds))
    };
    assert_eq!(average(0, &POWER, Window::FiveMinutes, 61.0), Some(100.0));
    assert_eq!(average(0, &POWER, Window::OneMinute, 61.0), None);
    assert_eq!(average(0, &UTILIZATION, Window::OneMinute, 0.0), None);
    assert_eq!(average(1, &POWER, Window::OneMinute, 0.0), None);
    assert_eq!(average(7, &POWER, Window::OneMinute, 0.0), None);
}

#[test]
fn a_spike_stays_the_peak_for_a_whole_minute() {
    let mut monitor = monitor();
    read(&mut monitor, 0.9, &POWER, 700.0);
    for second in 1..=60 {
        read(&mut monitor, second.into(), &POWER, 100.0);
    }
    assert_eq!(monitor.peak(&gpu(0).uuid, &POWER, at(60.9)), Some(700.0));
    assert_eq!(monitor.peak(&gpu(0).uuid, &POWER, at(61.0)), Some(100.0));
}

#[test]
fn busy_time_joins_the_frame_and_skips_an_outage() {
    let mut monitor = monitor();
    let ticks = [
        (0.0, 1.0, 0.0),
        (1.0, 0.5, 0.5),
        (3.0, 1.0, 2.5),
        (600.0, 1.0, 2.5),
        (601.0, 0.25, 2.75),
    ];
    for (seconds, utilization, busy) in ticks {
        let mut frame = frame(Source::Readings, 0, at(seconds), &UTILIZATION, utilization);
        monitor.integrate(&mut frame);
        assert_eq!(frame.value(&derived::BUSY), Some(busy), "at {seconds} s");
    }
}

#[test]
fn a_gpu_that_leaves_the_inventory_is_forgotten() {
    let mut monitor = monitor();
    read(&mut monitor, 0.0, &POWER, 70.0);
    monitor.observe(Record::Inventory(vec![gpu(1)]));
    assert_eq!(values(&monitor, &derived::UP, at(0.0)), [0.0]);
    assert_eq!(monitor.peak(&gpu(0).uuid, &POWER, at(0.0)), None);
}
