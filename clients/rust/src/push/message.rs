//! Defines a push, and what makes it valid.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::fields::{AllocatorField, CopyField, DistributedField, GpuField};
use super::limits;
use super::values::{Amount, Values};
use crate::Uuid;

/// A refusal says why a push changed nothing. Its text starts with the field at fault, if there is
/// one.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    /// The push is fine, but there is no room for it now.
    #[error("{0}")]
    Full(String),
}

/// A push says what one rank of a run has done since the run began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with app, run and sequence"
)]
pub struct Push {
    pub app: String,
    pub run: String,
    #[serde(default)]
    pub rank: u32,
    /// Of two pushes of a rank, the one with the higher sequence is the newer.
    pub sequence: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Uuid>,
    /// This rank's run has ended.
    #[serde(default, rename = "final")]
    pub is_final: bool,
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub gpu_statistics: Values<GpuField>,
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub copies: Values<CopyField>,
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub distributed: Values<DistributedField>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<Instruction>,
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub allocator: Values<AllocatorField>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with name, count and seconds"
)]
pub struct Instruction {
    pub name: String,
    pub count: Amount,
    pub seconds: Amount,
}

impl Push {
    /// Reads a push, or says which field is wrong.
    pub fn from_json(json: &[u8]) -> Result<Self, Refusal> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice(json).map_err(|error| {
            // Tracking the path takes time, so only a bad push pays for it.
            let mut again = serde_json::Deserializer::from_slice(json);
            match serde_path_to_error::deserialize::<_, Self>(&mut again) {
                Err(traced) => Refusal::Invalid(traced.to_string()),
                Ok(_) => Refusal::Invalid(error.to_string()),
            }
        })
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let invalid = |problem: String| Err(Refusal::Invalid(problem));
        check_name("app", &self.app)?;
        check_name("run", &self.run)?;
        if let Some(gpu) = &self.gpu {
            check_name("gpu", gpu.as_str())?;
        }
        if i64::try_from(self.sequence).is_err() {
            return invalid("sequence: send a number below 2^63".into());
        }
        let mut names = HashSet::with_capacity(self.instructions.len());
        for Instruction { name, count, .. } in &self.instructions {
            check_name("instructions.name", name)?;
            if count.0.fract() != 0.0 {
                return invalid(format!(
                    "instructions.count: send a whole number for {name:?}"
                ));
            }
            if !names.insert(name) {
                return invalid(format!(
                    "instructions.name: {name:?} is listed twice; add the two up"
                ));
            }
        }
        Ok(())
    }
}

/// Gives the nearest thing to `text` that is valid as a name.
pub fn as_name(text: &str) -> String {
    let mut name = text.replace(char::is_control, " ");
    name.truncate(name.floor_char_boundary(limits::NAME_BYTES));
    if name.is_empty() {
        "(unnamed)".into()
    } else {
        name
    }
}

fn check_name(field: &str, name: &str) -> Result<(), Refusal> {
    if (1..=limits::NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Refusal::Invalid(format!(
        "{field}: send 1 to {} bytes of text without control characters",
        limits::NAME_BYTES
    )))
}
