//! What applications push.

use super::{Unit::*, counter};

metrics! {
    TRANSFERS = counter("gpu_app_transfers_total", None, "Copies between host and GPU.").of_host().by(&["app", "direction"]);
}
