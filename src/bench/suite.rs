//! The benchmarks, and what the rest of the program needs to know of each.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::model::catalogue::bench::{BANDWIDTH, FLOPS, LATENCY};
use crate::model::{BenchResult, Conditions, Gpu, Metric, Timestamp, Verdict};

/// Raise this when the host code changes what a benchmark measures. A change to a kernel shows in
/// the checksum of its PTX.
const METHOD_REVISION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Benchmark {
    ContextStart,
    HostToDevice,
    DeviceToHost,
    PeerCopy,
    Launch,
    Allocate,
    Free,
    Memset,
    MemoryCopy,
    MemoryTriad,
    MemoryRead,
    Fp32,
    Fp64,
    TensorMma,
    TensorWgmma,
    DeepMemory,
    DeepFp32,
    DeepFp64,
    DeepTf32,
    DeepFp16,
    DeepBf16,
    DeepFp8,
    DeepInt8,
    DeepHostCopy,
    DeepPeerCopy,
}

/// One file of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Module {
    Memory,
    Fma,
    Mma,
    Wgmma,
    Deep,
    DeepMma,
    DeepWgmma,
}

impl Module {
    pub fn ptx(self) -> &'static str {
        match self {
            Self::Memory => include_str!("kernels/ptx/memory.ptx"),
            Self::Fma => include_str!("kernels/ptx/fma.ptx"),
            Self::Mma => include_str!("kernels/ptx/mma.ptx"),
            Self::Wgmma => include_str!("kernels/ptx/wgmma.ptx"),
            Self::Deep => include_str!("kernels/ptx/deep.ptx"),
            Self::DeepMma => include_str!("kernels/ptx/deep_mma.ptx"),
            Self::DeepWgmma => include_str!("kernels/ptx/deep_wgmma.ptx"),
        }
    }
}

impl Benchmark {
    /// In the order of a run: what draws most power comes last, since the clocks recover slowly.
    pub const ALL: [Self; 15] = [
        Self::ContextStart,
        Self::HostToDevice,
        Self::DeviceToHost,
        Self::PeerCopy,
        Self::Launch,
        Self::Allocate,
        Self::Free,
        Self::Memset,
        Self::MemoryCopy,
        Self::MemoryTriad,
        Self::MemoryRead,
        Self::Fp32,
        Self::Fp64,
        Self::TensorMma,
        Self::TensorWgmma,
    ];

    /// The parts of the deep check, which only `bench --deep` runs.
    pub const DEEP: [Self; 10] = [
        Self::DeepMemory,
        Self::DeepFp32,
        Self::DeepFp64,
        Self::DeepTf32,
        Self::DeepFp16,
        Self::DeepBf16,
        Self::DeepFp8,
        Self::DeepInt8,
        Self::DeepHostCopy,
        Self::DeepPeerCopy,
    ];

    /// The benchmark behind a result, if this release has it.
    pub fn of(result: &BenchResult) -> Option<Self> {
        let mut known = Self::ALL.into_iter().chain(Self::DEEP);
        known.find(|benchmark| benchmark.name() == result.benchmark)
    }

    fn row(self) -> (&'static str, &'static Metric, Module) {
        match self {
            Self::ContextStart => ("context_start", &LATENCY, Module::Memory),
            Self::MemoryCopy => ("memory_copy", &BANDWIDTH, Module::Memory),
            Self::MemoryTriad => ("memory_triad", &BANDWIDTH, Module::Memory),
            Self::MemoryRead => ("memory_read", &BANDWIDTH, Module::Memory),
            Self::Fp32 => ("fp32", &FLOPS, Module::Fma),
            Self::Fp64 => ("fp64", &FLOPS, Module::Fma),
            Self::TensorMma => ("tensor_mma", &FLOPS, Module::Mma),
            Self::TensorWgmma => ("tensor_wgmma", &FLOPS, Module::Wgmma),
            Self::HostToDevice => ("host_to_device", &BANDWIDTH, Module::Memory),
            Self::DeviceToHost => ("device_to_host", &BANDWIDTH, Module::Memory),
            Self::PeerCopy => ("peer_copy", &BANDWIDTH, Module::Memory),
            Self::Launch => ("launch", &LATENCY, Module::Memory),
            Self::Allocate => ("allocate", &LATENCY, Module::Memory),
            Self::Free => ("free", &LATENCY, Module::Memory),
            Self::Memset => ("memset", &LATENCY, Module::Memory),
            Self::DeepMemory => ("deep_memory", &BANDWIDTH, Module::Memory),
            Self::DeepFp32 => ("deep_fp32", &FLOPS, Module::Deep),
            Self::DeepFp64 => ("deep_fp64", &FLOPS, Module::Deep),
            Self::DeepTf32 => ("deep_tf32", &FLOPS, Module::DeepMma),
            Self::DeepFp16 => ("deep_fp16", &FLOPS, Module::DeepMma),
            Self::DeepBf16 => ("deep_bf16", &FLOPS, Module::DeepMma),
            Self::DeepFp8 => ("deep_fp8", &FLOPS, Module::DeepWgmma),
            Self::DeepInt8 => ("deep_int8", &FLOPS, Module::DeepMma),
            Self::DeepHostCopy => ("deep_host_copy", &BANDWIDTH, Module::Memory),
            Self::DeepPeerCopy => ("deep_peer_copy", &BANDWIDTH, Module::Memory),
        }
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn metric(self) -> &'static Metric {
        self.row().1
    }

    pub fn module(self) -> Module {
        self.row().2
    }

    pub fn kernel_version(self) -> String {
        static CHECKSUMS: [OnceLock<u32>; 7] = [const { OnceLock::new() }; 7];
        let module = self.module();
        let checksum =
            CHECKSUMS[module as usize].get_or_init(|| crc32fast::hash(module.ptx().as_bytes()));
        format!("{METHOD_REVISION}-{checksum:08x}")
    }

    /// A time, where less is better; the others are rates.
    pub fn is_latency(self) -> bool {
        self.metric() == &LATENCY
    }

    pub fn is_memory(self) -> bool {
        matches!(
            self,
            Self::MemoryCopy | Self::MemoryTriad | Self::MemoryRead
        )
    }

    pub fn is_tensor(self) -> bool {
        matches!(
            self.module(),
            Module::Mma | Module::Wgmma | Module::DeepMma | Module::DeepWgmma
        )
    }

    pub fn is_deep(self) -> bool {
        Self::DEEP.contains(&self)
    }

    /// Its data goes to another GPU.
    pub fn is_peer_copy(self) -> bool {
        matches!(self, Self::PeerCopy | Self::DeepPeerCopy)
    }

    /// A result that says no more than what was measured on which GPU.
    pub fn result_on(self, gpu: &Gpu, value: Option<f64>) -> BenchResult {
        BenchResult {
            gpu: gpu.uuid.clone(),
            model: gpu.name.clone(),
            driver_version: gpu.driver_version.clone(),
            benchmark: self.name().into(),
            kernel_version: self.kernel_version(),
            started: Timestamp::default(),
            finished: Timestamp::default(),
            metric: self.metric(),
            value,
            peak: None,
            config: String::new(),
            tuning_gain: None,
            conditions: Conditions::default(),
            verdict: Verdict::Healthy,
            reason: String::new(),
        }
    }

    /// Its data crosses PCIe or NVLink.
    pub fn is_transfer(self) -> bool {
        self.is_peer_copy()
            || matches!(
                self,
                Self::HostToDevice | Self::DeviceToHost | Self::DeepHostCopy
            )
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Benchmark {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL
            .into_iter()
            .find(|benchmark| benchmark.name() == name.trim());
        found.ok_or_else(|| {
            format!(
                "the benchmarks are {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }
}
