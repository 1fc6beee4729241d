//! Runs inside the probe's child process, and makes all of its NVML calls.
//!
//! Each GPU has three threads of its own: one for the tick, one for the rare and blocking reads,
//! and one for XIDs. A call that never returns stops one of them, and nothing else.

mod board;
mod errors;
mod gpm;
mod gpu_threads;
mod links;
mod occupancy;
mod raw;
mod samples;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::Failure;
use super::delta::DeltaCodec;
use super::kernel::pci::{LOCKED_OUT, RootFs};
use super::protocol::{GpuMessage, Message, Request};
use crate::child::{self, Parent};
use crate::model::Gpu;

/// No host has nearly this many GPUs, so a greater count is garbage.
const MOST_GPUS: u32 = 256;
const RETRY: Duration = Duration::from_secs(2);

/// Runs until the parent ends the process. NVML is never shut down, since threads may be inside it.
pub fn run_child() -> io::Result<std::convert::Infallible> {
    let (parent, request) = Parent::connect::<Request>()?;
    // A thread that ended alone would look like a hung GPU for ever.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        child::die()
    }));
    let rootfs = RootFs::new(&request.options.rootfs);
    let attach = || {
        let nvml: &Nvml = Box::leak(Box::new(Nvml::init()?));
        match nvml.device_count()? {
            count @ ..=MOST_GPUS => Ok((nvml, count)),
            _ => Err(NvmlError::Unknown),
        }
    };
    let (nvml, count) = attach().unwrap_or_else(|error| {
        parent.send(&Message::Refused(refusal(&error, &rootfs)));
        child::die()
    });
    let driver_version = nvml.sys_driver_version().unwrap_or_default();
    parent.send(&Message::Attached {
        count,
        driver_version: driver_version.clone(),
    });
    thread::scope(|scope| {
        for index in 0..count {
            let (parent, request, rootfs, version) = (&parent, &request, &rootfs, &driver_version);
            scope.spawn(move || {
                let delta = Mutex::new(DeltaCodec::default());
                let send = |mut message| {
                    let mut delta = delta.lock().unwrap_or_else(PoisonError::into_inner);
                    delta.shorten(index, &mut message);
                    parent.send(&Message::Gpu(index, message));
                };
                let (device, gpu) = loop {
                    match identify(nvml, index, version) {
                        Ok(identified) => break identified,
                        Err(failure) => send(GpuMessage::Down(failure)),
                    }
                    thread::sleep(RETRY);
                };
                send(GpuMessage::Identified(gpu.clone()));
                if request.wants(&gpu) {
                    gpu_threads::run(&device, &gpu, request, rootfs, &send);
                }
            });
        }
        parent.send(&Message::PciGpus(rootfs.pci_gpus()));
    });
    loop {
        thread::park();
    }
}

fn identify<'a>(
    nvml: &'a Nvml,
    index: u32,
    driver_version: &str,
) -> Result<(Device<'a>, Gpu), Failure> {
    let device = nvml.device_by_index(index)?;
    let gpu = Gpu {
        index,
        uuid: device.uuid()?.as_str().into(),
        name: device.name().unwrap_or_default(),
        driver_version: driver_version.into(),
        pci_bus_id: device.pci_info().ok().map(|pci| pci.bus_id.to_uppercase()),
        minor: device.minor_number().ok(),
    };
    Ok((device, gpu))
}

/// Says why NVML did not start, and what to do.
fn refusal(error: &NvmlError, rootfs: &RootFs) -> String {
    let text = match error {
        _ if rootfs.is_locked_out() => LOCKED_OUT,
        _ if rootfs.path("etc/nv_tegra_release").exists() => {
            "NVML does not start on this Jetson, and gpuvitals has no other source; use tegrastats"
        }
        NvmlError::LibloadingError(_) if rootfs.path("dev/dxg").exists() => {
            "libnvidia-ml.so.1 cannot be loaded; under WSL, add /usr/lib/wsl/lib to LD_LIBRARY_PATH"
        }
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            "libnvidia-ml.so.1 cannot be loaded; install the NVIDIA driver, or start the container \
             with `--gpus all`; `gpuvitals serve --demo` needs no GPU"
        }
        NvmlError::DriverNotLoaded => {
            "the NVIDIA kernel module is not loaded; run `modprobe nvidia`, and see `dmesg` if that fails"
        }
        NvmlError::LibRmVersionMismatch => {
            "libnvidia-ml.so.1 and the loaded kernel module are of different versions, as after a \
             driver upgrade; reboot, or reload the nvidia modules"
        }
        NvmlError::NoPermission | NvmlError::OperatingSystem => {
            "the NVIDIA driver denies access; give this user or container the /dev/nvidia* devices"
        }
        _ => return format!("NVML did not start: {error}; see what `nvidia-smi` and `dmesg` say"),
    };
    text.into()
}
