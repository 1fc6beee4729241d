//! Holds the values of a series' labels.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Label values come in the order of [`Metric::labels`](super::Metric::labels).
pub type Labels = Vec<Cow<'static, str>>;

/// Shared labels are cheap to copy, which matters because every tick copies those of each sample.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SharedLabels(Option<Arc<Labels>>);

impl From<Labels> for SharedLabels {
    fn from(labels: Labels) -> Self {
        Self((!labels.is_empty()).then(|| Arc::new(labels)))
    }
}

impl Deref for SharedLabels {
    type Target = [Cow<'static, str>];

    fn deref(&self) -> &Self::Target {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}
