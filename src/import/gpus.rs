//! Tells a log's GPUs apart: by its columns, or else by each row's place in a burst.

use std::collections::HashMap;

use super::columns::Layout;
use super::{Fault, quoted};
use crate::model::Uuid;

const MOST_GPUS: usize = 4096;
/// nvidia-smi reads one GPU in well under this time.
const SLOWEST_GPU_MS: i64 = 250;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogGpu {
    pub uuid: Option<Uuid>,
    pub host: Option<String>,
    /// The index comes from the log, or else from the order in which the GPUs appear.
    pub index: u32,
}

#[derive(Default)]
pub struct LogGpus {
    pub list: Vec<LogGpu>,
    by_cells: HashMap<Vec<u8>, usize>,
    key: Vec<u8>,
}

impl LogGpus {
    /// Gives the place in `list` of a row's GPU, or `None` if the row does not say.
    pub fn of_row(&mut self, layout: &Layout, cells: &[&[u8]]) -> Result<Option<usize>, Fault> {
        let Some(name) = layout.uuid.or(layout.index).or(layout.mark) else {
            return match layout.host {
                Some(_) => Err(Fault::Fatal(
                    "it has a host column but none for the GPU; add an index column".into(),
                )),
                None => Ok(None),
            };
        };
        let host = layout.host.map(|place| cells[place]);
        self.key.clear();
        self.key.extend(
            cells[name]
                .iter()
                .chain(b"\n")
                .chain(host.unwrap_or_default()),
        );
        if let Some(&known) = self.by_cells.get(&self.key) {
            return Ok(Some(known));
        }
        let text = |place: usize| String::from_utf8_lossy(cells[place]);
        let torn = |place: usize| Fault::Torn(format!("{} names no GPU", quoted(cells[place])));
        let is_uuid = |text: &str| {
            text.starts_with("GPU-") && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        let uuid = layout.uuid.map(text);
        if cells[name].starts_with(b"[") || uuid.as_ref().is_some_and(|uuid| !is_uuid(uuid)) {
            return Err(torn(name));
        }
        if self.list.len() == MOST_GPUS {
            return Err(Fault::Fatal(format!(
                "it has more than {MOST_GPUS} GPUs; check that the columns are named in their order"
            )));
        }
        let host = layout.host.map(|place| text(place).into_owned());
        let index = match layout.index {
            Some(place) => text(place).parse().map_err(|_| torn(place))?,
            None => self.list.iter().filter(|gpu| gpu.host == host).count() as u32,
        };
        let uuid = uuid.as_deref().map(Uuid::from);
        self.list.push(LogGpu { uuid, host, index });
        self.by_cells.insert(self.key.clone(), self.list.len() - 1);
        Ok(Some(self.list.len() - 1))
    }
}

/// A burst is a group of rows that come close together, one for each GPU, with a pause after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bursts {
    pub gpus: usize,
    /// Rows further apart than this are in different bursts.
    pub pause_ms: i64,
}

impl Bursts {
    /// Finds the pattern in a log's first times, if they have one.
    pub fn find(mut times: Vec<i64>) -> Option<Self> {
        times.sort_unstable();
        let mut intervals: Vec<i64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        intervals.sort_unstable();
        // This picks a long interval, but not one of the rare gaps.
        let long = *intervals.iter().nth_back(intervals.len() / 64)?;
        let pause_ms = (long / 3).min(SLOWEST_GPU_MS);
        let bursts = times.chunk_by(|earlier, later| later - earlier <= pause_ms);
        let mut sizes: Vec<usize> = bursts.map(<[i64]>::len).collect();
        sizes.sort_unstable();
        let gpus = sizes[sizes.len() / 2];
        let alike = sizes.iter().filter(|&&size| size == gpus).count();
        let regular = alike * 3 >= sizes.len() * 2 && (alike > 1 || long == 0);
        (regular && (2..=64).contains(&gpus)).then_some(Self { gpus, pause_ms })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(ticks: i64, interval: i64, offsets: &[i64]) -> Option<usize> {
        let times = (0..ticks).flat_map(|tick| offsets.iter().map(move |o| tick * interval + o));
        Bursts::find(times.collect()).map(|bursts| bursts.gpus)
    }

    #[test]
    fn bursts_show_how_many_gpus_a_log_has() {
        assert_eq!(gpus(100, 1000, &[0, 2, 3, 9]), Some(4));
        assert_eq!(gpus(2, 5000, &[0, 0]), Some(2));
        assert_eq!(gpus(300, 100, &[0, 11]), Some(2));
        assert_eq!(gpus(1000, 6, &[0]), None);
        assert_eq!(gpus(1, 1000, &[0]), None);
        assert_eq!(gpus(5, 60_000, &[0, 1000, 2000]), None);
    }
}
