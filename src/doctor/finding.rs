//! Defines a finding, which is one line of `gpuvitals doctor`.

use serde::{Serialize, Serializer};

use crate::probe::Failure;

#[derive(Serialize)]
pub struct Finding {
    /// The finding holds for the GPUs with these indices, or for the host if there are none.
    pub gpus: Vec<u32>,
    pub subject: String,
    pub status: Status,
    pub detail: String,
    /// These readings are missing because of it.
    pub readings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    Suspended,
    Hidden,
    Denied,
    Down,
    Missing,
    Failing,
    /// Some readings have no value, for this reason.
    Unread(Failure),
}

impl Status {
    pub fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Suspended => "suspended",
            Self::Hidden => "hidden",
            Self::Denied => "denied",
            Self::Down => "down",
            Self::Missing => "missing",
            Self::Failing => "failing",
            Self::Unread(failure) => failure.reason(),
        }
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.label())
    }
}

impl Finding {
    /// Tells whether something is broken. What a GPU lacks or a user may not read is not.
    pub fn is_failure(&self) -> bool {
        match self.status {
            Status::Ok | Status::Suspended | Status::Hidden | Status::Denied => false,
            Status::Down | Status::Missing | Status::Failing => true,
            Status::Unread(failure) => matches!(
                failure,
                Failure::Failed(_) | Failure::Implausible | Failure::Lost(_)
            ),
        }
    }
}

pub fn finding(subject: impl ToString, status: Status, detail: impl ToString) -> Finding {
    Finding {
        gpus: Vec::new(),
        subject: subject.to_string(),
        status,
        detail: detail.to_string(),
        readings: Vec::new(),
    }
}
