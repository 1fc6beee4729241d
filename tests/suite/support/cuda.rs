//! A simulated host with both drivers: the CUDA stand-in beside the NVML one.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::nvml::Nvml;
use super::{gpuvitals, shared_library};

/// `tests/stand-ins/cuda/driver.cpp` lists the faults.
#[derive(Clone, Copy)]
pub struct Card {
    pub capability: (u32, u32),
    pub speed: f64,
    pub fault: &'static str,
}

pub const SOUND: Card = Card {
    capability: (9, 0),
    speed: 1.0,
    fault: "none",
};

pub fn faulty(fault: &'static str) -> Card {
    Card { fault, ..SOUND }
}

pub struct Host {
    pub nvml: Nvml,
    pub library: PathBuf,
}

impl Host {
    pub fn new(cards: &[Card]) -> Self {
        let folders = ["tests/stand-ins/cuda", "src/bench/kernels"];
        let flags = [
            "-O2",
            "-ffp-contract=off",
            "-Wno-unknown-pragmas",
            "-Itests/stand-ins/cuda",
            "-Isrc/bench/kernels",
        ];
        let host = Self {
            nvml: Nvml::new(cards.len() as u32),
            // Any libcuda.so on the loader's path would win over a libcuda.so.1.
            library: shared_library(
                "tests/stand-ins/cuda/driver.cpp",
                &folders,
                &flags,
                &["libcuda.so", "libcuda.so.1"],
            ),
        };
        for gpu in 0..cards.len() as u32 {
            host.nvml.set(gpu, "clocks/sm_clock", "1 MHz");
            host.nvml.set(gpu, "max_clocks/sm_clock", "1 MHz");
        }
        host.install(cards);
        host
    }

    /// Takes effect with the next run.
    pub fn install(&self, cards: &[Card]) {
        let line = |(card, gpu): (&Card, u32)| {
            let Card {
                capability: (major, minor),
                speed,
                fault,
            } = card;
            format!("{} {major} {minor} {speed} {fault}\n", self.nvml.uuid(gpu))
        };
        let draft = self.nvml.path("next-cards");
        fs::write(&draft, cards.iter().zip(0..).map(line).collect::<String>()).unwrap();
        fs::rename(draft, self.nvml.path("cards")).unwrap();
    }

    /// Gives `command` both drivers, and the host's data and run directories.
    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.nvml
            .apply(command.env("LD_LIBRARY_PATH", &self.library))
            .env("CUDA_STAND_IN", self.nvml.path(""))
            .env("GPUVITALS_DATA_DIR", self.nvml.path("data"))
            .env("GPUVITALS_RUN_DIR", self.nvml.path("run"))
    }

    /// `gpuvitals` with these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = gpuvitals();
        self.apply(&mut command).args(words.split_whitespace());
        command
    }

    /// The kernels that have run since the last call.
    pub fn take_launched(&self) -> BTreeSet<String> {
        let file = self.nvml.path("launched");
        let names = fs::read_to_string(&file).unwrap_or_default();
        fs::write(file, "").unwrap();
        names.lines().map(String::from).collect()
    }

    /// The living processes that have made a context.
    pub fn contexts(&self) -> Vec<u32> {
        let files = fs::read_dir(self.nvml.processes()).unwrap();
        let pids =
            files.filter_map(|file| file.unwrap().path().extension()?.to_str()?.parse().ok());
        let alive = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
        };
        pids.filter(alive).collect()
    }
}
