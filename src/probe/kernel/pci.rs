//! Finds the GPUs on the PCI bus, with their power states and device files.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

const PCI_DEVICES: &str = "sys/bus/pci/devices";

pub const LOCKED_OUT: &str = "this process may not open /dev/nvidiactl; in a container that worked \
    before, a systemd reload has withdrawn the devices, so restart the container (see \
    --probe.exit-when-denied); elsewhere, join the group that owns the file";

/// The host's `/sys`, `/proc` and `/dev` are under this directory.
#[derive(Clone, Debug)]
pub struct RootFs(PathBuf);

/// A `PciGpu` is an NVIDIA GPU as the kernel sees it on the PCI bus.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciGpu {
    /// The id has NVML's form, such as `00000000:3B:00.0`.
    pub pci_bus_id: String,
    pub binding: Binding,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub minor: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    /// The NVIDIA driver has the GPU, so NVML should list it.
    Nvidia,
    /// No driver has taken it.
    Unbound,
    /// A container or a cgroup keeps it from this process.
    Hidden,
    /// This other driver, such as vfio-pci, has it.
    Taken(String),
}

impl Binding {
    /// Tells whether it is a fault if NVML does not list such a GPU.
    pub fn is_expected(&self) -> bool {
        matches!(self, Self::Nvidia | Self::Unbound)
    }
}

impl RootFs {
    pub fn new(root: &Path) -> Self {
        Self(root.into())
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.join(relative)
    }

    /// Lists the GPUs in the order of the bus, which is also NVML's order.
    pub fn pci_gpus(&self) -> Vec<PciGpu> {
        let devices = fs::read_dir(self.path(PCI_DEVICES)).into_iter().flatten();
        let mut pci_gpus: Vec<PciGpu> = devices
            .filter_map(|device| self.pci_gpu(&device.ok()?.path()))
            .collect();
        pci_gpus.sort_by(|a, b| a.pci_bus_id.cmp(&b.pci_bus_id));
        pci_gpus
    }

    fn pci_gpu(&self, device: &Path) -> Option<PciGpu> {
        let is_gpu = word(device, "vendor")? == "0x10de"
            && word(device, "class")?.starts_with("0x03")
            // A virtual function for vGPUs is not a GPU of its own.
            && !device.join("physfn").exists();
        let address = device.file_name()?.to_str().filter(|_| is_gpu)?;
        let folder = self.path("proc/driver/nvidia/gpus").join(address);
        let information = word(&folder, "information").unwrap_or_default();
        let field = |name: &str| {
            let value = information
                .lines()
                .find_map(|line| line.strip_prefix(name))?;
            // The driver writes question marks for what it could not read.
            Some(value.trim().to_owned()).filter(|value| !value.contains('?'))
        };
        let minor = field("Device Minor:").and_then(|minor| minor.parse().ok());
        let driver = fs::read_link(device.join("driver")).ok();
        let binding = match driver.as_deref().and_then(Path::file_name) {
            None => Binding::Unbound,
            Some(name) if name != "nvidia" => Binding::Taken(name.to_string_lossy().into()),
            _ if minor.is_some_and(|n| self.may_open(&format!("dev/nvidia{n}")).is_ok()) => {
                Binding::Nvidia
            }
            _ => Binding::Hidden,
        };
        Some(PciGpu {
            pci_bus_id: nvml_bus_id(address),
            binding,
            uuid: field("GPU UUID:"),
            name: field("Model:"),
            minor,
        })
    }

    /// Tells whether the driver's control file exists and is closed to this process.
    pub fn is_locked_out(&self) -> bool {
        self.may_open("dev/nvidiactl")
            .is_err_and(|error| error != Errno::NOENT)
    }

    /// Checks a device file with `access`, which heeds the device cgroup and, unlike `open`, does
    /// not start the GPU.
    fn may_open(&self, device: &str) -> Result<(), Errno> {
        access(self.path(device), Access::READ_OK | Access::WRITE_OK)
    }

    /// Gives the GPU's power state, or `None` unless the kernel is allowed to suspend it.
    pub fn power_state(&self, pci_bus_id: &str) -> Option<PowerState> {
        let (domain, rest) = pci_bus_id.split_once(':')?;
        let domain = u32::from_str_radix(domain, 16).ok()?;
        let address = format!("{domain:04x}:{}", rest.to_lowercase());
        let folder = self.path(PCI_DEVICES).join(address).join("power");
        (word(&folder, "control")? == "auto").then_some(PowerState(folder))
    }
}

#[derive(Debug)]
pub struct PowerState(PathBuf);

impl PowerState {
    pub fn is_suspended(&self) -> bool {
        word(&self.0, "runtime_status").is_some_and(|status| status.starts_with("suspend"))
    }
}

/// Rewrites a kernel address such as `0000:3b:00.0` in NVML's form.
pub fn nvml_bus_id(address: &str) -> String {
    let (domain, rest) = address.split_once(':').unwrap_or_default();
    format!("{domain:0>8}:{rest}").to_uppercase()
}

fn word(folder: &Path, file: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(file)).ok()?.trim().into())
}
