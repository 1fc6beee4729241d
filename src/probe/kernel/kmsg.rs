//! Reads XIDs from the kernel log, which has some that NVML never reports.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};

use rustix::fs::{Mode, OFlags};

use super::pci::{RootFs, nvml_bus_id};

#[derive(Debug)]
pub struct KernelLog(BufReader<File>);

#[derive(Debug, PartialEq, Eq)]
pub struct Logged {
    /// The slot is the GPU's bus id without its function, such as `00000000:3B:00`.
    pub slot: String,
    pub code: u32,
}

impl KernelLog {
    /// Follows the log from now on.
    pub fn open(rootfs: &RootFs) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::open(
            rootfs.path("dev/kmsg"),
            flags,
            Mode::empty(),
        )?);
        file.seek(SeekFrom::End(0))?;
        Ok(Self(BufReader::new(file)))
    }

    /// Gives the XIDs since the last call. It never blocks, and leaves the rest of a flood of lines
    /// for the next call.
    pub fn poll(&mut self) -> Vec<Logged> {
        let lines = (&mut self.0).split(b'\n').take(1000);
        lines
            .map_while(Result::ok)
            .filter_map(|line| parse(&String::from_utf8_lossy(&line)))
            .collect()
    }
}

/// Parses a record such as `4,917,5210334,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=…`.
fn parse(record: &str) -> Option<Logged> {
    let (header, text) = record.split_once(';')?;
    // What programs write to the log never has the kernel's facility, 0.
    let priority: u32 = header.split(',').next()?.parse().ok()?;
    let rest = text.strip_prefix("NVRM: Xid (").filter(|_| priority < 8)?;
    let (address, rest) = rest.split_once("): ")?;
    // Under MIG, the instance follows the address.
    let address = address.trim_start_matches("PCI:").split(' ').next()?;
    Some(Logged {
        slot: nvml_bus_id(address),
        code: rest.split(',').next()?.trim().parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_the_kernels_own_xid_lines_count() {
        let found = |record| parse(record).map(|logged| (logged.slot, logged.code));
        let expected = Some(("00000000:3B:00".to_owned(), 79));
        assert_eq!(
            found("4,9,52,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=a;b"),
            expected
        );
        assert_eq!(found("4,9,52,-;NVRM: Xid (0000:3b:00): 79, gone"), expected);
        assert_eq!(
            found("4,9,52,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 79, gone"),
            expected
        );
        assert_eq!(
            found("12,9,52,-;NVRM: Xid (PCI:0000:3b:00): 79, gone"),
            None
        );
        assert_eq!(
            found("6,9,52,-;audit: comm=NVRM: Xid (PCI:0000:3b:00): 79,"),
            None
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn the_text_after_the_code_changes_nothing(code: u32, bus: u8, text in "\\PC{0,40}") {
            let record = format!("4,1,2,-;NVRM: Xid (PCI:0001:{bus:02x}:00): {code}, {text}");
            let slot = format!("00000001:{bus:02X}:00");
            prop_assert_eq!(parse(&record), Some(Logged { slot, code }));
        }
    }
}
