//! Reads a GPU's PCIe link and its NVLinks.

use std::time::Instant;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper_sys::bindings::NVML_NVLINK_STATE_INACTIVE;
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw;
use super::samples::{KIBI, PLAIN, Reading, Readings, either, nonzero};
use crate::model::catalogue::readings::*;
use crate::probe::Failure;

const MOST_LINKS: f64 = 72.0;

/// Each kind of error has a field. The first row holds up to Hopper, and the second from Blackwell
/// on.
const LINK_ERRORS: [[(&str, u32); 3]; 2] = [
    [
        ("replay", NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY),
        ("recovery", NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY),
        ("crc", NVML_FI_DEV_NVLINK_ERROR_DL_CRC),
    ],
    [
        ("recovery", NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS),
        ("receive", NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS),
        ("symbol", NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS),
    ],
];

pub fn pcie(device: &Device, readings: &mut Readings) {
    readings.put(
        &PCIE_GENERATION,
        nonzero(PLAIN.of(device.current_pcie_link_gen())),
    );
    readings.put(
        &PCIE_WIDTH,
        nonzero(PLAIN.of(device.current_pcie_link_width())),
    );
    readings.put(&PCIE_REPLAYS, PLAIN.of(device.pcie_replay_counter()));
    // Each of these blocks for 20 ms.
    readings.put(
        &PCIE_TRANSMIT,
        KIBI.of(device.pcie_throughput(PcieUtilCounter::Send)),
    );
    readings.put(
        &PCIE_RECEIVE,
        KIBI.of(device.pcie_throughput(PcieUtilCounter::Receive)),
    );
    let window = device
        .bar1_memory_info()
        .map(|bar| (bar.used, bar.total))
        .map_err(Failure::from);
    readings.put(&BAR1_USED, PLAIN.of(window.map(|window| window.0)));
    readings.put(&BAR1_TOTAL, PLAIN.of(window.map(|window| window.1)));
}

#[derive(Default)]
pub struct Nvlinks {
    /// The byte counters of the last read are kept to work out the throughput.
    last: Option<(Instant, Vec<Reading>)>,
}

impl Nvlinks {
    pub fn read(&mut self, device: &Device, readings: &mut Readings) {
        let last = self.last.take();
        let count = nonzero(raw::field(device, NVML_FI_DEV_NVLINK_LINK_COUNT, 0));
        let count = count.and_then(|count| {
            Some(count)
                .filter(|&count| count <= MOST_LINKS)
                .ok_or(Failure::Implausible)
        });
        let Some(count) = readings.need("gpu_nvlink_*", count) else {
            return;
        };
        let links = 0..count as u32;
        let column = |id| raw::fields(device, links.clone().map(|link| (id, link)));
        let absent = |column: &[Reading]| {
            column
                .iter()
                .all(|value| value.is_err_and(Failure::is_absence))
        };

        for (link, state) in links.clone().zip(column(NVML_FI_DEV_NVLINK_GET_STATE)) {
            let up = PLAIN.of(state.map(|state| state != f64::from(NVML_NVLINK_STATE_INACTIVE)));
            let older = || PLAIN.of(device.link_wrapper_for(link).is_active());
            readings.put_by(&NVLINK_UP, link.to_string(), either(up, older));
        }

        let mut counters = Vec::new();
        for (metric, kibibytes, bytes) in [
            (
                &NVLINK_TRANSMIT,
                NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
                NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
            ),
            (
                &NVLINK_RECEIVE,
                NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
                NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
            ),
        ] {
            let mut totals: Vec<Reading> = column(kibibytes)
                .into_iter()
                .map(|total| KIBI.of(total))
                .collect();
            if absent(&totals) {
                totals = column(bytes);
            }
            for (link, total) in links.clone().zip(totals) {
                readings.put_by(metric, link.to_string(), total);
                counters.push(total);
            }
        }
        let now = Instant::now();
        if let Some((then, before)) = last
            && let Some(bytes) = increase(&before, &counters)
        {
            readings.put(
                &NVLINK_THROUGHPUT,
                Ok((bytes / (now - then).as_secs_f64()).round()),
            );
        }
        self.last = Some((now, counters));

        let read = |kinds: [(&'static str, u32); 3]| kinds.map(|(kind, id)| (kind, column(id)));
        let mut errors = read(LINK_ERRORS[0]);
        if errors.iter().all(|(_, counts)| absent(counts)) {
            errors = read(LINK_ERRORS[1]);
        }
        for (kind, counts) in errors {
            for (link, count) in links.clone().zip(counts) {
                readings.put_labelled(
                    &NVLINK_ERRORS,
                    vec![link.to_string().into(), kind.into()],
                    count,
                );
            }
        }
    }
}

/// Sums what the counters have gained. It gives `None` if one was reset or failed, or if none
/// exists.
fn increase(before: &[Reading], after: &[Reading]) -> Option<f64> {
    let mut sum = None;
    for pair in before.iter().zip(after) {
        match pair {
            (Ok(before), Ok(after)) if after >= before => *sum.get_or_insert(0.0) += after - before,
            (Err(_), Err(failure)) if failure.is_absence() => {}
            _ => return None,
        }
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_or_a_failed_counter_gives_no_throughput() {
        let (none, failed) = (Err(Failure::Unsupported), Err(Failure::Failed(999)));
        assert_eq!(
            increase(&[Ok(1.0), none, Ok(5.0)], &[Ok(3.0), none, Ok(9.0)]),
            Some(6.0)
        );
        assert_eq!(increase(&[Ok(1.0), Ok(5.0)], &[Ok(30.0), Ok(0.0)]), None);
        assert_eq!(increase(&[Ok(1.0), failed], &[Ok(3.0), failed]), None);
        assert_eq!(increase(&[none], &[none]), None);
    }
}
