//! Lists the numeric fields of a push. Each group has a table that gives its fields' JSON names and
//! their series.

#[derive(Debug)]
pub struct Field {
    /// The field has this name in JSON.
    pub name: &'static str,
    /// The daemon exports the field as the metric of this name.
    pub metric: &'static str,
    /// If the metric has a label beside `app`, that label has this value.
    pub label: Option<&'static str>,
    pub quantity: Quantity,
    pub is_counter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Time,
    Ratio,
    /// Counts and numbers of bytes are whole.
    Whole,
}

impl Field {
    /// Makes a field. A metric's name ends in its unit and its type, so those are read off it.
    const fn new(name: &'static str, metric: &'static str, label: Option<&'static str>) -> Self {
        let quantity = if ends_with(metric, "_seconds") || ends_with(metric, "_seconds_total") {
            Quantity::Time
        } else if ends_with(metric, "_ratio") {
            Quantity::Ratio
        } else {
            Quantity::Whole
        };
        let is_counter = ends_with(metric, "_total");
        Self {
            name,
            metric,
            label,
            quantity,
            is_counter,
        }
    }
}

const fn ends_with(text: &str, end: &str) -> bool {
    let (_, tail) = text.split_at(text.len().saturating_sub(end.len()));
    tail.eq_ignore_ascii_case(end)
}

/// A group is a part of a push whose members are plain numbers.
pub trait Group: Copy + 'static {
    const FIELDS: &'static [Field];
    /// The members come in the order of [`Self::FIELDS`].
    const ALL: &'static [Self];
    /// This many of the group's units of time make a second.
    const PER_SECOND: f64 = 1.0;
}

/// Declares a group, with a constant for each of its fields.
macro_rules! group {
    ($(#[$doc:meta])* $group:ident $(in $per_second:literal)? {
        $($id:ident = $name:literal, $metric:literal $(, $label:literal)?;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $group {
            $(#[doc = concat!("`", $name, "`")] $id),*
        }

        impl Group for $group {
            const FIELDS: &'static [Field] = &[$(Field::new($name, $metric, group!(@label $($label)?))),*];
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
    /// This group has the 40 fields of Apache SystemDS's `GPUStatistics`, and its count of
    /// instructions. Times are in nanoseconds.
    GpuField in 1e9 {
        InitTime = "cudaInitTime", "gpu_app_init_seconds", "cuda";
        LibrariesInitTime = "cudaLibrariesInitTime", "gpu_app_init_seconds", "libraries";
        ExecutedInstructions = "executedGpuInstructions", "gpu_app_executed_instructions_total";
        AllocCount = "cudaAllocCount", "gpu_app_allocation_attempts_total";
        AllocTime = "cudaAllocTime", "gpu_app_allocation_attempt_seconds_total";
        AllocSuccessCount = "cudaAllocSuccessCount", "gpu_app_allocations_total", "success";
        AllocFailedCount = "cudaAllocFailedCount", "gpu_app_allocations_total", "failed";
        AllocReuseCount = "cudaAllocReuseCount", "gpu_app_allocations_total", "reuse";
        AllocSuccessTime = "cudaAllocSuccessTime", "gpu_app_allocation_seconds_total", "success";
        AllocFailedTime = "cudaAllocFailedTime", "gpu_app_allocation_seconds_total", "failed";
        DeAllocCount = "cudaDeAllocCount", "gpu_app_deallocations_total";
        DeAllocTime = "cudaDeAllocTime", "gpu_app_deallocation_seconds_total";
        MemSet0Count = "cudaMemSet0Count", "gpu_app_memsets_total";
        MemSet0Time = "cudaMemSet0Time", "gpu_app_memset_seconds_total";
        ToDevCount = "cudaToDevCount", "gpu_app_transfers_total", "to_device";
        FromDevCount = "cudaFromDevCount", "gpu_app_transfers_total", "from_device";
        ToDevTime = "cudaToDevTime", "gpu_app_transfer_seconds_total", "to_device";
        FromDevTime = "cudaFromDevTime", "gpu_app_transfer_seconds_total", "from_device";
        FromShadowToHostCount = "cudaFromShadowToHostCount", "gpu_app_shadow_transfers_total", "shadow_to_host";
        FromShadowToDevCount = "cudaFromShadowToDevCount", "gpu_app_shadow_transfers_total", "shadow_to_device";
        FromDevToShadowCount = "cudaFromDevToShadowCount", "gpu_app_shadow_transfers_total", "device_to_shadow";
        FromShadowToHostTime = "cudaFromShadowToHostTime", "gpu_app_shadow_transfer_seconds_total", "shadow_to_host";
        FromShadowToDevTime = "cudaFromShadowToDevTime", "gpu_app_shadow_transfer_seconds_total", "shadow_to_device";
        FromDevToShadowTime = "cudaFromDevToShadowTime", "gpu_app_shadow_transfer_seconds_total", "device_to_shadow";
        EvictCount = "cudaEvictCount", "gpu_app_evictions_total";
        EvictTime = "cudaEvictTime", "gpu_app_eviction_seconds_total";
        EvictSizeCount = "cudaEvictSizeCount", "gpu_app_single_victim_evictions_total";
        EvictSizeTime = "cudaEvictSizeTime", "gpu_app_single_victim_eviction_seconds_total";
        EvictMemcpyTime = "cudaEvictMemcpyTime", "gpu_app_eviction_copy_seconds_total";
        ForcedClearLazyFreedEvictTime = "cudaForcedClearLazyFreedEvictTime", "gpu_app_forced_eviction_seconds_total", "lazily_freed";
        ForcedClearUnpinnedEvictTime = "cudaForcedClearUnpinnedEvictTime", "gpu_app_forced_eviction_seconds_total", "unpinned";
        Float2DoubleCount = "cudaFloat2DoubleCount", "gpu_app_precision_conversions_total", "float_to_double";
        Double2FloatCount = "cudaDouble2FloatCount", "gpu_app_precision_conversions_total", "double_to_float";
        Float2DoubleTime = "cudaFloat2DoubleTime", "gpu_app_precision_conversion_seconds_total", "float_to_double";
        Double2FloatTime = "cudaDouble2FloatTime", "gpu_app_precision_conversion_seconds_total", "double_to_float";
        SparseToDenseCount = "cudaSparseToDenseCount", "gpu_app_sparse_conversions_total", "sparse_to_dense";
        DenseToSparseCount = "cudaDenseToSparseCount", "gpu_app_sparse_conversions_total", "dense_to_sparse";
        SparseConversionCount = "cudaSparseConversionCount", "gpu_app_sparse_conversions_total", "sparse_to_sparse";
        SparseToDenseTime = "cudaSparseToDenseTime", "gpu_app_sparse_conversion_seconds_total", "sparse_to_dense";
        DenseToSparseTime = "cudaDenseToSparseTime", "gpu_app_sparse_conversion_seconds_total", "dense_to_sparse";
        SparseConversionTime = "cudaSparseConversionTime", "gpu_app_sparse_conversion_seconds_total", "sparse_to_sparse";
    }
}

group! {
    /// This group has what `GPUStatistics` lacks of copies: their sizes, and those that stay on the
    /// GPUs. The time is in seconds.
    CopyField {
        ToDeviceBytes = "to_device_bytes", "gpu_app_transferred_bytes_total", "to_device";
        FromDeviceBytes = "from_device_bytes", "gpu_app_transferred_bytes_total", "from_device";
        OnDeviceCount = "on_device_count", "gpu_app_device_copies_total";
        OnDeviceBytes = "on_device_bytes", "gpu_app_device_copied_bytes_total";
        OnDeviceTime = "on_device_time", "gpu_app_device_copy_seconds_total";
    }
}

group! {
    /// This group describes one rank's share of a distributed run. Times are in seconds.
    DistributedField {
        ComputationTime = "computation_time", "gpu_app_computation_seconds_total";
        CommunicationTime = "communication_time", "gpu_app_communication_seconds_total";
        Synchronizations = "synchronizations", "gpu_app_synchronizations_total";
        BytesTransferred = "bytes_transferred", "gpu_app_communicated_bytes_total";
        LoadBalanceRatio = "load_balance_ratio", "gpu_app_load_balance_ratio";
    }
}

group! {
    /// This group describes the present state of a framework's memory allocator.
    AllocatorField {
        Allocated = "allocated_bytes", "gpu_app_memory_allocated_bytes";
        PeakAllocated = "peak_allocated_bytes", "gpu_app_memory_allocated_peak_bytes";
        Reserved = "reserved_bytes", "gpu_app_memory_reserved_bytes";
        InactiveSplit = "inactive_split_bytes", "gpu_app_memory_inactive_split_bytes";
        Limit = "limit_bytes", "gpu_app_memory_limit_bytes";
    }
}
