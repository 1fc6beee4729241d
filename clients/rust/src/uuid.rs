//! The name by which every part of gpuvitals knows a GPU.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A GPU's identity, such as `GPU-5c89852c-…`. Index, minor number and CUDA ordinal all differ
/// and change; this does not.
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
