//! A simulated host: the NVML stand-in, whose state can be changed while programs use it, and a
//! `/sys`, `/proc` and `/dev` to match. `tests/stand-ins/nvml/scenario.h` describes the values.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use roxmltree::{Document, Node, ParsingOptions};
use tempfile::TempDir;

use super::shared_library;

const LIBRARY: &str = "libnvidia-ml.so.1";
/// The value of `fault`, or of any reading, for a GPU that has fallen off the bus.
pub const LOST: &str = "error 15";

pub type Values = BTreeMap<String, String>;

pub struct Nvml {
    folder: TempDir,
    values: Mutex<Values>,
}

impl Nvml {
    /// So many idle GPUs like `tests/stand-ins/nvml/gpu.xml`. Minor numbers run against the indices.
    pub fn new(gpus: u32) -> Self {
        let mut values = Values::new();
        for (path, value) in flatten(include_str!("../../stand-ins/nvml/gpu.xml")) {
            match path.strip_prefix("0/") {
                Some(rest) => {
                    values.extend((0..gpus).map(|gpu| (format!("{gpu}/{rest}"), value.clone())))
                }
                None => values.extend([(path, value)]),
            }
        }
        values.insert("attached_gpus".into(), gpus.to_string());
        for gpu in 0..gpus {
            values.extend([
                (
                    format!("{gpu}/uuid"),
                    format!("GPU-{gpu:08x}-1111-2222-3333-444444444444"),
                ),
                (
                    format!("{gpu}/pci/pci_bus_id"),
                    format!("00000000:{:02X}:00.0", 0x1a + gpu),
                ),
                (format!("{gpu}/minor_number"), (gpus - 1 - gpu).to_string()),
            ]);
        }
        Self::with(values)
    }

    /// The host that printed this `nvidia-smi -q -x`.
    pub fn from_xml(xml: &str) -> Self {
        Self::with(flatten(xml))
    }

    fn with(values: Values) -> Self {
        let host = Self {
            folder: TempDir::new().unwrap(),
            values: Mutex::new(values),
        };
        for file in [
            "xids",
            "processes/none",
            "root/dev/kmsg",
            "root/dev/nvidiactl",
        ] {
            write(&host.path(file), "");
        }
        host.change(|_| {});
        let version = host.values.lock().unwrap()["driver_version"].clone();
        host.install_library(if version.as_str() < "450" {
            &["-DOLD_DRIVER"]
        } else {
            &[]
        });
        for gpu in 0..host.get("attached_gpus").parse().unwrap() {
            let [bus_id, uuid, minor] = ["pci/pci_bus_id", "uuid", "minor_number"]
                .map(|path| host.get(&format!("{gpu}/{path}")));
            host.add_card(&bus_id, Some("nvidia"), &uuid, &minor);
        }
        host
    }

    /// Makes `command` and its children see this host. Other folders on its `LD_LIBRARY_PATH` stay.
    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let mut libraries = OsString::from(self.path("lib"));
        if let Some((_, Some(others))) = command
            .get_envs()
            .find(|(name, _)| *name == "LD_LIBRARY_PATH")
        {
            libraries.extend([":".as_ref(), others]);
        }
        command
            .env("LD_LIBRARY_PATH", libraries)
            .env("NVML_STAND_IN", self.folder.path())
            .env("NVML_STAND_IN_PROCESSES", self.processes())
            .env("GPUVITALS_PATH_ROOTFS", self.path("root"))
    }

    /// A file `<uuid>.<pid>` here is a compute process while that pid lives. A number in it is the
    /// bytes that the process uses.
    pub fn processes(&self) -> PathBuf {
        self.path("processes")
    }

    /// A file of the simulated host; `root` holds its `/sys`, `/proc` and `/dev`.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn get(&self, path: &str) -> String {
        self.values.lock().unwrap()[path].clone()
    }

    pub fn values(&self) -> Values {
        self.values.lock().unwrap().clone()
    }

    pub fn uuid(&self, gpu: u32) -> String {
        self.get(&format!("{gpu}/uuid"))
    }

    /// Changes any number of values at one stroke.
    pub fn change(&self, change: impl FnOnce(&mut Values)) {
        let mut values = self.values.lock().unwrap();
        change(&mut values);
        let lines: String = values
            .iter()
            .map(|(path, value)| format!("{path}={value}\n"))
            .collect();
        fs::write(self.path("next"), lines).unwrap();
        fs::rename(self.path("next"), self.path("scenario")).unwrap();
    }

    /// Sets a value of a GPU, as nvidia-smi writes it: `set(0, "utilization/gpu_util", "80 %")`.
    pub fn set(&self, gpu: u32, path: &str, value: impl ToString) {
        self.set_driver(&format!("{gpu}/{path}"), value);
    }

    /// Sets `driver_version`, `attached_gpus`, `init` (a fault of that call alone) or `fault`.
    pub fn set_driver(&self, path: &str, value: impl ToString) {
        self.change(|values| drop(values.insert(path.into(), value.to_string())));
    }

    /// Lists a process that need not exist. `kind` is `C`, `G`, `M` or a sum such as `C+G`.
    pub fn add_process(&self, gpu: u32, pid: u32, kind: &str, memory: &str) {
        self.change(|values| {
            let folder = |position| format!("{gpu}/processes/{position}");
            let free = (0..)
                .map(folder)
                .find(|folder| !values.contains_key(&format!("{folder}/pid")))
                .unwrap();
            for (path, value) in [
                ("pid", &*pid.to_string()),
                ("type", kind),
                ("used_memory", memory),
            ] {
                values.insert(format!("{free}/{path}"), value.into());
            }
        });
    }

    /// Removes what [`Self::add_process`] added.
    pub fn clear_processes(&self, gpu: u32) {
        self.change(|values| {
            values.retain(|path, _| !path.starts_with(&format!("{gpu}/processes/")))
        });
    }

    /// Gives a GPU GPM, with every share at 0 and no PCIe traffic; the paths are `gpm/<id>`.
    pub fn add_gpm(&self, gpu: u32) {
        let ids = [1, 2, 3, 5, 10, 11, 12, 13, 20, 21];
        self.change(|values| values.extend(ids.map(|id| (format!("{gpu}/gpm/{id}"), "0".into()))));
    }

    /// Turns MIG on, with these `(GPU instance, compute instance, profile, MiB)` in every other
    /// slot if they fit. A device's paths start with `mig_devices/<slot>`, and its UUID is `MIG-<gi>-<ci>-<profile>`.
    pub fn partition(&self, gpu: u32, devices: &[(u32, u32, &str, u32)]) {
        let stride = if devices.len() > 4 { 1 } else { 2 };
        self.change(|values| {
            values.retain(|path, _| {
                ["mig_devices/", "utilization/", "remapped_rows/"]
                    .iter()
                    .all(|gone| !path.starts_with(&format!("{gpu}/{gone}")))
            });
            values.insert(format!("{gpu}/mig_mode/current_mig"), "Enabled".into());
            for (position, (instance, compute, profile, size)) in devices.iter().enumerate() {
                let device = [
                    ("gpu_instance_id", instance.to_string()),
                    ("compute_instance_id", compute.to_string()),
                    ("uuid", format!("MIG-{instance}-{compute}-{profile}")),
                    ("product_name", format!("Stand-in GPU MIG {profile}")),
                    ("fb_memory_usage/total", format!("{size} MiB")),
                    ("fb_memory_usage/reserved", "0 MiB".into()),
                    ("fb_memory_usage/used", "16 MiB".into()),
                    ("fb_memory_usage/free", format!("{} MiB", size - 16)),
                ];
                values.extend(device.map(|(path, value)| {
                    (
                        format!("{gpu}/mig_devices/{}/{path}", stride * position),
                        value,
                    )
                }));
            }
        });
    }

    /// An XID for those who listen to NVML's events by now.
    pub fn xid(&self, gpu: u32, code: u32) {
        append(&self.path("xids"), &format!("{gpu} {code}\n"));
    }

    /// An XID in the kernel log.
    pub fn log_xid(&self, gpu: u32, code: u32) {
        let address = address(&self.get(&format!("{gpu}/pci/pci_bus_id")));
        let slot = address.trim_end_matches(".0");
        append(
            &self.path("root/dev/kmsg"),
            &format!("4,1,2,-;NVRM: Xid (PCI:{slot}): {code}, pid=7\n"),
        );
    }

    /// Lets the kernel suspend this GPU, and says whether it has. Call it first before a program starts.
    pub fn set_suspended(&self, gpu: u32, suspended: bool) {
        let power = self
            .card(&self.get(&format!("{gpu}/pci/pci_bus_id")))
            .join("power");
        write(&power.join("control"), "auto\n");
        write(
            &power.join("next"),
            if suspended { "suspended\n" } else { "active\n" },
        );
        fs::rename(power.join("next"), power.join("runtime_status")).unwrap();
    }

    /// Puts a card on the PCI bus, whether NVML lists it or not.
    pub fn add_card(&self, bus_id: &str, driver: Option<&str>, uuid: &str, minor: &str) {
        let card = self.card(bus_id);
        write(&card.join("vendor"), "0x10de\n");
        write(&card.join("class"), "0x030200\n");
        if let Some(driver) = driver {
            symlink(format!("../../drivers/{driver}"), card.join("driver")).unwrap();
        }
        if driver == Some("nvidia") {
            let information = format!(
                "Model: \t\t Stand-in GPU\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"
            );
            write(
                &self.path(&format!(
                    "root/proc/driver/nvidia/gpus/{}/information",
                    address(bus_id)
                )),
                &information,
            );
            write(&self.path(&format!("root/dev/nvidia{minor}")), "");
        }
    }

    /// The card's folder in `/sys`.
    pub fn card(&self, bus_id: &str) -> PathBuf {
        self.path("root/sys/bus/pci/devices").join(address(bus_id))
    }

    /// Puts a build of the stand-in with these compiler flags in place.
    pub fn install_library(&self, flags: &[&str]) {
        let folder = "tests/stand-ins/nvml";
        let built = shared_library(&format!("{folder}/nvml.cpp"), &[folder], flags, &[LIBRARY]);
        symlink(built.join(LIBRARY), self.path("next-library")).unwrap();
        self.swap_library();
    }

    /// Leaves a library that cannot be loaded, which also hides a real one.
    pub fn remove_library(&self) {
        write(&self.path("next-library"), "");
        self.swap_library();
    }

    fn swap_library(&self) {
        fs::create_dir_all(self.path("lib")).unwrap();
        fs::rename(self.path("next-library"), self.path("lib").join(LIBRARY)).unwrap();
    }
}

/// Makes a `/proc` look like the host's own, and not a container's.
pub fn share_pids(proc: &Path) {
    write(&proc.join("1/cgroup"), "0::/init.scope\n");
    fs::create_dir_all(proc.join("self/ns")).unwrap();
    symlink("pid:[4026531836]", proc.join("self/ns/pid")).unwrap();
}

/// Every text of the XML under its path. GPUs, MIG devices and processes are numbered.
pub fn flatten(xml: &str) -> Values {
    fn walk(node: Node, prefix: &str, values: &mut Values) {
        let mut numbered = 0..;
        for child in node.children().filter(Node::is_element) {
            let path = match child.tag_name().name() {
                "supported_clocks" => continue,
                "gpu" | "mig_device" | "process_info" => {
                    format!("{prefix}{}", numbered.next().unwrap())
                }
                name => format!("{prefix}{name}"),
            };
            if child.has_tag_name("mig_device") {
                // nvidia-smi shows these with -L only.
                values.insert(
                    format!("{path}/uuid"),
                    format!("MIG-{}", path.replace('/', "-")),
                );
                values.insert(format!("{path}/product_name"), "MIG unknown".into());
            }
            match child.first_element_child() {
                Some(_) => walk(child, &format!("{path}/"), values),
                None => drop(values.insert(path, child.text().unwrap_or_default().trim().into())),
            }
        }
    }
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(xml, options).unwrap();
    let root = document.root_element();
    let mut values = Values::new();
    walk(root, "", &mut values);
    // A capture may have been cut down to some of its GPUs.
    let gpus = root.children().filter(|child| child.has_tag_name("gpu"));
    values.insert("attached_gpus".into(), gpus.count().to_string());
    values
}

/// The kernel's form of NVML's bus id.
fn address(bus_id: &str) -> String {
    bus_id[4..].to_lowercase()
}

fn write(file: &Path, text: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

fn append(file: &Path, text: &str) {
    let mut file = OpenOptions::new().append(true).open(file).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}
