//! A busy host on the NVML stand-in: GPUs with GPM, 18 NVLinks and a process each, whose values
//! all move once a second.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::nvml::{Nvml, Values, share_pids};

const LINKS: u32 = 18;

pub struct Host {
    pub nvml: Arc<Nvml>,
    pub gpus: u32,
}

impl Host {
    /// Each GPU is split into `instances`, unless that is 0.
    pub fn new(gpus: u32, instances: u32) -> Self {
        let nvml = Arc::new(Nvml::new(gpus));
        nvml.install_library(&["-O2", "-DTIMED"]);
        fs::create_dir(nvml.path("timed")).unwrap();
        let proc = nvml.path("root/proc");
        share_pids(&proc);
        for gpu in 0..gpus {
            let devices: Vec<_> = (0..instances).map(|n| (n, 0, "1g.10gb", 9984)).collect();
            if instances > 0 {
                nvml.partition(gpu, &devices);
            }
            nvml.add_process(gpu, 1000 + gpu, "C", "60000 MiB");
            let process = proc.join((1000 + gpu).to_string());
            fs::create_dir_all(&process).unwrap();
            fs::write(process.join("cgroup"), "0::/system.slice/train.service\n").unwrap();
        }
        let mut random = StdRng::seed_from_u64(1);
        let mut step = move |nvml: Arc<Nvml>, second| {
            nvml.change(|values| {
                (0..gpus).for_each(|gpu| stir(values, gpu, instances, second, &mut random));
            });
        };
        step(nvml.clone(), 0);
        let living = Arc::downgrade(&nvml);
        std::thread::spawn(move || {
            for second in 1.. {
                std::thread::sleep(Duration::from_secs(1));
                let Some(nvml) = living.upgrade() else { return };
                step(nvml, second);
            }
        });
        Self { nvml, gpus }
    }

    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.nvml
            .apply(command)
            .env_remove("NVML_STAND_IN_PROCESSES")
    }

    /// The CPU time that a process has spent inside the stand-in.
    pub fn driver_seconds(&self, pid: u32) -> f64 {
        let file = self.nvml.path("timed").join(pid.to_string());
        let read = |file: &Path| Some(u64::from_ne_bytes(fs::read(file).ok()?.try_into().ok()?));
        read(&file).unwrap_or(0) as f64 / 1e9
    }
}

fn stir(values: &mut Values, gpu: u32, instances: u32, second: u64, random: &mut StdRng) {
    let mut set = |path: &str, value: String| values.insert(format!("{gpu}/{path}"), value);
    let mut within = |least: u64, most: u64| least + random.random_range(0..=most - least);
    let mut ranges = vec![
        ("temperature/gpu_temp", 66, 70),
        ("temperature/memory_temp", 72, 75),
        ("gpu_power_readings/average_power_draw", 500_000, 700_000),
        (
            "gpu_memory_power_readings/average_power_draw",
            60_000,
            90_000,
        ),
        ("clocks/sm_clock", 1700, 1980),
        ("pci/tx_util", 1000, 900_000),
        ("pci/rx_util", 1000, 900_000),
        ("energy", second * 600_000, second * 600_000 + 99_999),
        ("field/91/0", LINKS.into(), LINKS.into()),
    ];
    if instances == 0 {
        ranges.extend([
            ("utilization/gpu_util", 80, 100),
            ("utilization/memory_util", 30, 60),
        ]);
    }
    for (path, least, most) in ranges {
        set(path, within(least, most).to_string());
    }
    let devices = (0..instances).map(|slot| format!("mig_devices/{slot}/"));
    for device in devices.chain([String::new()]) {
        for id in [1, 2, 3, 5, 10, 11, 12, 13, 20, 21] {
            let share = within(2000, 9000) as f64 / 100.0;
            set(&format!("{device}gpm/{id}"), share.to_string());
        }
    }
    for link in 0..LINKS {
        let sent = within(second << 22, (second + 1) << 22);
        for (field, value) in [
            (165, 1),
            (138, sent),
            (139, sent + 7),
            (161, 0),
            (162, 0),
            (163, 0),
        ] {
            set(&format!("field/{field}/{link}"), value.to_string());
        }
    }
}
