//! What the monitor works out from the records that it sees.

use super::{Storage, Unit::*, counter, gauge};

metrics! {
    DRIVER_UP = gauge("gpuvitals_driver_up", None, "1 if the NVIDIA driver answers, else 0.").of_host().stored(Storage::None);
    BUSY = counter("gpu_busy_seconds_total", Seconds, "Utilization integrated over time, since gpuvitals started.");
}
