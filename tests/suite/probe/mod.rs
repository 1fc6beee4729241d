//! The probe, through the NVML stand-in.

mod doctor;

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::nvml::Nvml;

/// Makes the control file one that not even root can open, as a device cgroup does.
fn lock_out(host: &Nvml) {
    let control = host.path("root/dev/nvidiactl");
    fs::remove_file(&control).unwrap();
    symlink("nvidiactl", control).unwrap();
}
