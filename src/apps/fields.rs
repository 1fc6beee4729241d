//! The numeric fields of a push: one table a group gives each field's JSON name and its series.

use crate::model::Metric;
use crate::model::catalogue::apps::*;

#[derive(Debug)]
pub struct Field {
    /// The name in JSON.
    pub name: &'static str,
    pub metric: &'static Metric,
    /// The value of the metric's label beside `app`, if it has one.
    pub label: Option<&'static str>,
}

/// A group of a push whose members are plain numbers.
pub trait Group: Copy + 'static {
    const FIELDS: &'static [Field];
    /// In the order of [`Self::FIELDS`].
    const ALL: &'static [Self];
    /// How many of the group's units of time make a second.
    const PER_SECOND: f64 = 1.0;
}

/// Declares a group, with a constant for each of its fields.
macro_rules! group {
    ($(#[$doc:meta])* $group:ident $(in $per_second:literal)? {
        $($id:ident = $name:literal, $metric:ident $(, $label:literal)?;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $group {
            $(#[doc = concat!("`", $name, "`")] $id),*
        }

        impl Group for $group {
            const FIELDS: &'static [Field] = &[$(Field {
                name: $name,
                metric: &$metric,
                label: group!(@label $($label)?),
            }),*];
            const ALL: &'static [Self] = &[$(Self::$id),*];
            $(const PER_SECOND: f64 = $per_second;)?
        }

        impl From<$group> for usize {
            fn from(field: $group) -> Self {
                field as Self
            }
        }
    };
    (@label) => { None };
    (@label $label:literal) => { Some($label) };
}

group! {
    /// The 40 fields of Apache SystemDS's `GPUStatistics`, and its count of instructions. Times
    /// are in nanoseconds.
    GpuField in 1e9 {
        InitTime = "cudaInitTime", INIT, "cuda";
        LibrariesInitTime = "cudaLibrariesInitTime", INIT, "libraries";
        ExecutedInstructions = "executedGpuInstructions", EXECUTED;
        AllocCount = "cudaAllocCount", ATTEMPTS;
        AllocTime = "cudaAllocTime", ATTEMPT_TIME;
        AllocSuccessCount = "cudaAllocSuccessCount", ALLOCATIONS, "success";
        AllocFailedCount = "cudaAllocFailedCount", ALLOCATIONS, "failed";
        AllocReuseCount = "cudaAllocReuseCount", ALLOCATIONS, "reuse";
        AllocSuccessTime = "cudaAllocSuccessTime", ALLOCATION_TIME, "success";
        AllocFailedTime = "cudaAllocFailedTime", ALLOCATION_TIME, "failed";
        DeAllocCount = "cudaDeAllocCount", DEALLOCATIONS;
        DeAllocTime = "cudaDeAllocTime", DEALLOCATION_TIME;
        MemSet0Count = "cudaMemSet0Count", MEMSETS;
        MemSet0Time = "cudaMemSet0Time", MEMSET_TIME;
        ToDevCount = "cudaToDevCount", TRANSFERS, "to_device";
        FromDevCount = "cudaFromDevCount", TRANSFERS, "from_device";
        ToDevTime = "cudaToDevTime", TRANSFER_TIME, "to_device";
        FromDevTime = "cudaFromDevTime", TRANSFER_TIME, "from_device";
        FromShadowToHostCount = "cudaFromShadowToHostCount", SHADOW_TRANSFERS, "shadow_to_host";
        FromShadowToDevCount = "cudaFromShadowToDevCount", SHADOW_TRANSFERS, "shadow_to_device";
        FromDevToShadowCount = "cudaFromDevToShadowCount", SHADOW_TRANSFERS, "device_to_shadow";
        FromShadowToHostTime = "cudaFromShadowToHostTime", SHADOW_TRANSFER_TIME, "shadow_to_host";
        FromShadowToDevTime = "cudaFromShadowToDevTime", SHADOW_TRANSFER_TIME, "shadow_to_device";
        FromDevToShadowTime = "cudaFromDevToShadowTime", SHADOW_TRANSFER_TIME, "device_to_shadow";
        EvictCount = "cudaEvictCount", EVICTIONS;
        EvictTime = "cudaEvictTime", EVICTION_TIME;
        EvictSizeCount = "cudaEvictSizeCount", SINGLE_EVICTIONS;
        EvictSizeTime = "cudaEvictSizeTime", SINGLE_EVICTION_TIME;
        EvictMemcpyTime = "cudaEvictMemcpyTime", EVICTION_COPY_TIME;
        ForcedClearLazyFreedEvictTime = "cudaForcedClearLazyFreedEvictTime", FORCED_EVICTION_TIME, "lazily_freed";
        ForcedClearUnpinnedEvictTime = "cudaForcedClearUnpinnedEvictTime", FORCED_EVICTION_TIME, "unpinned";
        Float2DoubleCount = "cudaFloat2DoubleCount", PRECISION_CONVERSIONS, "float_to_double";
        Double2FloatCount = "cudaDouble2FloatCount", PRECISION_CONVERSIONS, "double_to_float";
        Float2DoubleTime = "cudaFloat2DoubleTime", PRECISION_CONVERSION_TIME, "float_to_double";
        Double2FloatTime = "cudaDouble2FloatTime", PRECISION_CONVERSION_TIME, "double_to_float";
        SparseToDenseCount = "cudaSparseToDenseCount", SPARSE_CONVERSIONS, "sparse_to_dense";
        DenseToSparseCount = "cudaDenseToSparseCount", SPARSE_CONVERSIONS, "dense_to_sparse";
        SparseConversionCount = "cudaSparseConversionCount", SPARSE_CONVERSIONS, "sparse_to_sparse";
        SparseToDenseTime = "cudaSparseToDenseTime", SPARSE_CONVERSION_TIME, "sparse_to_dense";
        DenseToSparseTime = "cudaDenseToSparseTime", SPARSE_CONVERSION_TIME, "dense_to_sparse";
        SparseConversionTime = "cudaSparseConversionTime", SPARSE_CONVERSION_TIME, "sparse_to_sparse";
    }
}

group! {
    /// What `GPUStatistics` lacks of copies: their sizes, and those that stay on the GPUs. The time
    /// is in seconds.
    CopyField {
        ToDeviceBytes = "to_device_bytes", TRANSFERRED, "to_device";
        FromDeviceBytes = "from_device_bytes", TRANSFERRED, "from_device";
        OnDeviceCount = "on_device_count", DEVICE_COPIES;
        OnDeviceBytes = "on_device_bytes", DEVICE_COPIED;
        OnDeviceTime = "on_device_time", DEVICE_COPY_TIME;
    }
}

group! {
    /// One rank's share of a distributed run. Times are in seconds.
    DistributedField {
        ComputationTime = "computation_time", COMPUTATION_TIME;
        CommunicationTime = "communication_time", COMMUNICATION_TIME;
        Synchronizations = "synchronizations", SYNCHRONIZATIONS;
        BytesTransferred = "bytes_transferred", COMMUNICATED;
        LoadBalanceRatio = "load_balance_ratio", LOAD_BALANCE;
    }
}

group! {
    /// The present state of a framework's memory allocator.
    AllocatorField {
        Allocated = "allocated_bytes", ALLOCATED;
        PeakAllocated = "peak_allocated_bytes", ALLOCATED_PEAK;
        Reserved = "reserved_bytes", RESERVED;
        InactiveSplit = "inactive_split_bytes", INACTIVE_SPLIT;
        Limit = "limit_bytes", MEMORY_LIMIT;
    }
}
