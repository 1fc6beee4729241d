//! The state of the history itself.

use super::{Storage, Unit::*, gauge};

metrics! {
    UP = gauge("gpuvitals_history_up", None, "1 if the last write to the history succeeded, else 0.").of_host().stored(Storage::None);
}
