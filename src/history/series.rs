//! Keeps track of which GPUs and series the history knows.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};

use super::{Error, Result};
use crate::model::{Gpu, Kind, Metric, Selection, SelectionError};

/// The host's own series have this GPU id.
pub const HOST: i64 = 0;

/// A stored series comes with its GPU as that is known now.
#[derive(Clone, Debug)]
pub struct StoredSeries {
    pub metric: String,
    pub gpu: Option<u32>,
    pub uuid: Option<String>,
    /// The source names the log that the series was imported from, if that log has no UUIDs.
    pub source: Option<String>,
    /// These labels are the metric's own.
    pub labels: BTreeMap<String, String>,
    pub is_counter: bool,
    pub(super) id: i64,
    pub(super) gpu_id: i64,
}

impl StoredSeries {
    /// Gives the labels other than `gpu` and `uuid` as a JSON object.
    pub fn labels_json(&self) -> String {
        let mut labels = self.labels.clone();
        labels.extend(self.source.clone().map(|name| ("source".into(), name)));
        serde_json::json!(labels).to_string()
    }

    pub fn all_labels(&self) -> BTreeMap<String, String> {
        let of_gpu = [
            ("gpu", self.gpu.map(|index| index.to_string())),
            ("uuid", self.uuid.clone()),
            ("source", self.source.clone()),
        ];
        let present = of_gpu
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        present.chain(self.labels.clone()).collect()
    }
}

pub fn store_gpu(db: &Connection, gpu: &Gpu) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO gpus (uuid, gpu_index, name, driver_version, pci_bus_id)
         VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (uuid) DO UPDATE
         SET gpu_index = ?2, name = ?3, driver_version = ?4, pci_bus_id = ?5",
    )?
    .execute((
        gpu.uuid.as_str(),
        gpu.index,
        &gpu.name,
        &gpu.driver_version,
        &gpu.pci_bus_id,
    ))?;
    Ok(())
}

/// Gives the id of a GPU. One that no inventory has listed is added with `index`, or else with the
/// next free index.
pub fn gpu_id(db: &Connection, uuid: &str, index: Option<u32>) -> Result<i64> {
    let mut select = db.prepare_cached("SELECT id FROM gpus WHERE uuid = ?")?;
    if let Some(id) = select.query_row([uuid], |row| row.get(0)).optional()? {
        return Ok(id);
    }
    let mut insert = db.prepare(
        "INSERT INTO gpus (uuid, gpu_index)
         SELECT ?, coalesce(?, max(gpu_index) + 1, 0) FROM gpus WHERE uuid IS NOT NULL",
    )?;
    Ok(insert.insert((uuid, index))?)
}

/// Gives the id of a series, and adds the series if it is new.
pub fn id(db: &Connection, gpu_id: i64, metric: &Metric, labels: &[Cow<str>]) -> Result<i64> {
    let named = metric.labels.iter().copied().zip(labels);
    let labels = serde_json::json!(named.collect::<BTreeMap<_, _>>()).to_string();
    let mut select =
        db.prepare_cached("SELECT id FROM series WHERE metric = ? AND gpu_id = ? AND labels = ?")?;
    let known = select.query_row((metric.name, gpu_id, &labels), |row| row.get(0));
    if let Some(id) = known.optional()? {
        return Ok(id);
    }
    let is_counter = metric.kind == Kind::Counter;
    let mut insert = db.prepare_cached(
        "INSERT INTO series (metric, gpu_id, labels, is_counter) VALUES (?, ?, ?, ?)",
    )?;
    Ok(insert.insert((metric.name, gpu_id, &labels, is_counter))?)
}

/// Lists the series of one metric or of all, in order of metric, GPU and labels.
pub fn list(db: &Connection, metric: Option<&str>) -> Result<Vec<StoredSeries>> {
    let filter = match metric {
        Some(_) => "metric = ?",
        None => "? IS NULL",
    };
    let mut select = db.prepare_cached(&format!(
        "SELECT metric, gpu_index, uuid, source, labels, is_counter, series.id, gpu_id
         FROM series LEFT JOIN gpus ON gpus.id = gpu_id WHERE {filter}
         ORDER BY metric, source, gpu_index, uuid, labels"
    ))?;
    let rows = select.query_and_then([metric], |row| {
        let labels = serde_json::from_str(&row.get::<_, String>(4)?);
        Ok(StoredSeries {
            metric: row.get(0)?,
            gpu: row.get(1)?,
            uuid: row.get(2)?,
            source: row.get(3)?,
            labels: labels.map_err(|error| Error::Damaged(error.to_string()))?,
            is_counter: row.get(5)?,
            id: row.get(6)?,
            gpu_id: row.get(7)?,
        })
    })?;
    rows.collect()
}

/// Gives the ids of the selected GPUs. An index selects every GPU that has it, in any log.
pub fn select_gpus(db: &Connection, selection: &Selection) -> Result<Vec<i64>> {
    let mut select = db.prepare_cached("SELECT id, gpu_index, coalesce(uuid, '') FROM gpus")?;
    let rows = select.query_map([], |row| {
        let gpu = Gpu {
            index: row.get(1)?,
            uuid: row.get::<_, String>(2)?.as_str().into(),
            name: String::new(),
            driver_version: String::new(),
            pci_bus_id: None,
            minor: None,
        };
        Ok((row.get::<_, i64>(0)?, gpu))
    })?;
    let (ids, gpus): (Vec<i64>, Vec<Gpu>) = rows.collect::<Result<_, _>>()?;
    if let Err(SelectionError::Missing(gpu)) = selection.resolve(&gpus) {
        return Err(Error::Query(format!(
            "the history has no GPU {gpu}; leave out the GPU list to see those that it has"
        )));
    }
    let known = ids.into_iter().zip(&gpus);
    let selected = known.filter(|(_, gpu)| selection.contains(gpu));
    Ok(selected.map(|(id, _)| id).collect())
}
