//! Defines the name by which every part of gpuvitals knows a GPU.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A UUID such as `GPU-5c89852c-…` identifies a GPU. Index, minor number and CUDA ordinal all
/// differ and change, but the UUID does not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uuid(Arc<str>);

impl Uuid {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Uuid {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
