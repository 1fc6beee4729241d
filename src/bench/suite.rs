//! Lists the benchmarks, with what the rest of the program needs to know of each.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::cuda::Module;
use super::methods::{Method, compute, latency, memory, transfer};
use crate::model::catalogue::bench::{BANDWIDTH, FLOPS, LATENCY};
use crate::model::{BenchResult, Conditions, Gpu, Metric, Timestamp, Verdict};

/// Raise this when the host code changes what a benchmark measures. A change to a kernel shows in
/// the checksum of its PTX.
const METHOD_REVISION: u32 = 1;

/// A benchmark's family decides its metric, and how its results are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Latency,
    Memory,
    Arithmetic,
    Tensor,
    HostCopy,
    PeerCopy,
}

macro_rules! benchmarks {
    (
        short { $($short:ident = $name:literal, $family:ident, $module:ident, $method:path;)* }
        deep { $($deep:ident = $deep_name:literal, $deep_family:ident, $deep_module:ident;)* }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Benchmark {
            $($short,)*
            $($deep,)*
        }

        impl Benchmark {
            /// The short benchmarks run in this order.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$short),*];
            /// Only `bench --deep` runs these parts of the deep check.
            pub const DEEP: [Self; [$($deep_name),*].len()] = [$(Self::$deep),*];

            fn row(self) -> (&'static str, Family, Module, Option<&'static Method>) {
                match self {
                    $(Self::$short => ($name, Family::$family, Module::$module, Some(&$method)),)*
                    $(Self::$deep => ($deep_name, Family::$deep_family, Module::$deep_module, None),)*
                }
            }
        }
    };
}

// A row has the name, the family, the module of kernels and the method. What draws most power comes
// last, since the clocks recover slowly.
benchmarks! {
    short {
        ContextStart = "context_start", Latency, Memory, latency::CONTEXT_START;
        HostToDevice = "host_to_device", HostCopy, Memory, transfer::TO_DEVICE;
        DeviceToHost = "device_to_host", HostCopy, Memory, transfer::TO_HOST;
        PeerCopy = "peer_copy", PeerCopy, Memory, transfer::TO_PEER;
        Launch = "launch", Latency, Memory, latency::LAUNCH;
        Allocate = "allocate", Latency, Memory, latency::ALLOCATE;
        Free = "free", Latency, Memory, latency::FREE;
        Memset = "memset", Latency, Memory, latency::MEMSET;
        MemoryCopy = "memory_copy", Memory, Memory, memory::COPY;
        MemoryTriad = "memory_triad", Memory, Memory, memory::TRIAD;
        MemoryRead = "memory_read", Memory, Memory, memory::READ;
        Fp32 = "fp32", Arithmetic, Fma, compute::FP32;
        Fp64 = "fp64", Arithmetic, Fma, compute::FP64;
        TensorMma = "tensor_mma", Tensor, Mma, compute::MMA;
        TensorWgmma = "tensor_wgmma", Tensor, Wgmma, compute::WGMMA;
    }
    deep {
        DeepMemory = "deep_memory", Memory, Memory;
        DeepFp32 = "deep_fp32", Arithmetic, Deep;
        DeepFp64 = "deep_fp64", Arithmetic, Deep;
        DeepTf32 = "deep_tf32", Tensor, DeepMma;
        DeepFp16 = "deep_fp16", Tensor, DeepMma;
        DeepBf16 = "deep_bf16", Tensor, DeepMma;
        DeepFp8 = "deep_fp8", Tensor, DeepWgmma;
        DeepInt8 = "deep_int8", Tensor, DeepMma;
        DeepHostCopy = "deep_host_copy", HostCopy, Memory;
        DeepPeerCopy = "deep_peer_copy", PeerCopy, Memory;
    }
}

impl Benchmark {
    /// Gives the benchmark behind a result, if this release has it.
    pub fn of(result: &BenchResult) -> Option<Self> {
        let mut known = Self::ALL.into_iter().chain(Self::DEEP);
        known.find(|benchmark| benchmark.name() == result.benchmark)
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn family(self) -> Family {
        self.row().1
    }

    pub fn module(self) -> Module {
        self.row().2
    }

    /// Gives the method of a short benchmark. A part of the deep check has none, since the check
    /// interleaves its parts itself.
    pub fn method(self) -> Option<&'static Method> {
        self.row().3
    }

    pub fn metric(self) -> &'static Metric {
        match self.family() {
            Family::Latency => &LATENCY,
            Family::Memory | Family::HostCopy | Family::PeerCopy => &BANDWIDTH,
            Family::Arithmetic | Family::Tensor => &FLOPS,
        }
    }

    pub fn kernel_version(self) -> String {
        format!("{METHOD_REVISION}-{:08x}", self.module().checksum())
    }

    /// Tells whether the result is a time, where less is better. The other benchmarks give rates.
    pub fn is_latency(self) -> bool {
        self.family() == Family::Latency
    }

    pub fn is_memory(self) -> bool {
        self.family() == Family::Memory
    }

    pub fn is_tensor(self) -> bool {
        self.family() == Family::Tensor
    }

    pub fn is_peer_copy(self) -> bool {
        self.family() == Family::PeerCopy
    }

    /// Tells whether the benchmark's data crosses PCIe or NVLink.
    pub fn is_transfer(self) -> bool {
        matches!(self.family(), Family::HostCopy | Family::PeerCopy)
    }

    pub fn is_deep(self) -> bool {
        self.method().is_none()
    }

    /// Makes a result that says no more than what was measured on which GPU.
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
