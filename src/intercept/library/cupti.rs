//! Counts the device time of each kernel, copy and memset, from CUPTI's activity records. The
//! driver calls [`InitializeInjection`] only under `gpuvitals run --kernels`, since tracing slows
//! every launch.
//!
//! CUPTI may hand back its records on any thread. One lock guards the kernels' names, and no call
//! into CUPTI or the driver is made under it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::counters::{CUPTI_VARIABLE, Total};
use crate::driver::{Function, RTLD_LAZY, RTLD_NOLOAD, SUCCESS, dlopen, out};

/// These values come from `CUpti_ActivityKind`.
const COPY: u32 = 1;
const MEMSET: u32 = 2;
const KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;
/// Every version of these records has its fields at these offsets, in bytes.
const COPY_KIND: usize = 4;
const START: usize = 16;
const END: usize = 24;
const KERNEL_NAME: usize = 104;

/// CUPTI hands a buffer back once it is full, so a small one keeps the counters up to date.
type Buffer = [u64; 4096];

static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
static FLUSH: Function = function(c"cuptiActivityFlushAll");

const fn function(name: &'static CStr) -> Function {
    Function::of(|| LIBRARY.load(Relaxed), name)
}

fn warn(problem: &str) {
    let _ = writeln!(std::io::stderr(), "gpuvitals: {problem}");
}

/// Loads CUPTI. The program's own comes first, since two of them in one process would clash.
fn load() -> Option<*mut c_void> {
    let names = [c"libcupti.so.13", c"libcupti.so.12"];
    let given = env::var_os(CUPTI_VARIABLE).and_then(|file| CString::new(file.into_vec()).ok());
    let own = names.into_iter().map(|name| (name, RTLD_NOLOAD));
    let others = given.as_deref().into_iter().chain(names);
    // SAFETY: each name ends in a NUL.
    let open = |(name, flag): (&CStr, _)| unsafe { dlopen(name.as_ptr(), RTLD_LAZY | flag) };
    let mut opened = own.chain(others.map(|name| (name, 0))).map(open);
    opened.find(|library| !library.is_null())
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static REGISTER: Function = function(c"cuptiActivityRegisterCallbacks");
    static ENABLE: Function = function(c"cuptiActivityEnable");
    let Some(library) = load() else {
        warn("kernels are not timed: there is no libcupti; name one with --cupti");
        return 1;
    };
    LIBRARY.store(library, Relaxed);
    // SAFETY: the callbacks have the types that CUPTI declares.
    let start = || unsafe {
        REGISTER.call([
            buffer_requested as *const () as usize,
            buffer_completed as *const () as usize,
        ]) == SUCCESS
            && [KERNEL, COPY, PEER_COPY, MEMSET]
                .into_iter()
                .all(|kind| ENABLE.call([kind as usize]) == SUCCESS)
    };
    if is_taken() || !start() {
        LIBRARY.store(std::ptr::null_mut(), Relaxed);
        warn("kernels are not timed: CUPTI does not suit this driver, or a profiler has it");
    }
    // Exit handlers run last to first, so ours must be registered after CUPTI's own.
    crate::session();
    1
}

/// Tells whether a profiler is using CUPTI, which allows one subscriber at a time.
fn is_taken() -> bool {
    static SUBSCRIBE: Function = function(c"cuptiSubscribe");
    static UNSUBSCRIBE: Function = function(c"cuptiUnsubscribe");
    extern "C" fn ignore() {}
    let mut subscriber = 0usize;
    // SAFETY: no callback is enabled, so none is made.
    unsafe {
        SUBSCRIBE.call([out(&mut subscriber), ignore as *const () as usize, 0]) != SUCCESS
            || UNSUBSCRIBE.call([subscriber]) != SUCCESS
    }
}

/// Counts the records that CUPTI still holds, as the process exits.
pub fn finish() {
    const FORCED: usize = 1;
    if LIBRARY.load(Relaxed).is_null() {
        return;
    }
    // A flush would call the profiler, whose memory may be gone by now.
    if is_taken() {
        return warn("kernels were timed only until the program's own profiler started");
    }
    // SAFETY: the argument is a flag.
    unsafe { FLUSH.call([FORCED]) };
}

extern "C" fn buffer_requested(
    buffer: &mut *mut Buffer,
    bytes: &mut usize,
    most_records: &mut usize,
) {
    *buffer = Box::into_raw(Box::<Buffer>::new_uninit()).cast();
    (*bytes, *most_records) = (size_of::<Buffer>(), 0);
}

unsafe extern "C" fn buffer_completed(
    _: usize,
    _: u32,
    buffer: *mut Buffer,
    _: usize,
    valid_bytes: usize,
) {
    static NEXT: Function = function(c"cuptiActivityGetNextRecord");
    let mut record = 0;
    // SAFETY: CUPTI steps through the buffer that `buffer_requested` gave it, and is done with it.
    unsafe {
        while NEXT.call([buffer as usize, valid_bytes, out(&mut record)]) == SUCCESS {
            count(record);
        }
        drop(Box::from_raw(
            buffer.cast::<std::mem::MaybeUninit<Buffer>>(),
        ));
    }
}

unsafe fn field<T: Copy>(record: usize, offset: usize) -> T {
    // SAFETY: the caller names a field that this kind of record has.
    unsafe { *((record + offset) as *const T) }
}

/// Counts one record. Copies and memsets get the names that PyTorch's profiler gives them.
unsafe fn count(record: usize) -> Option<()> {
    static KNOWN: Mutex<BTreeMap<Vec<u8>, &'static Total>> = Mutex::new(BTreeMap::new());
    // SAFETY: each field is read only from the kinds of record that have it.
    let (kind, name, start, end) = unsafe {
        let kind = field(record, 0);
        let name = match kind {
            KERNEL => CStr::from_ptr(field::<*const c_char>(record, KERNEL_NAME).as_ref()?),
            COPY if field::<u8>(record, COPY_KIND) == 1 => c"Memcpy HtoD",
            COPY if field::<u8>(record, COPY_KIND) == 2 => c"Memcpy DtoH",
            COPY => c"Memcpy DtoD",
            PEER_COPY => c"Memcpy PtoP",
            MEMSET => c"Memset",
            _ => return None,
        };
        (
            kind,
            name.to_bytes(),
            field::<u64>(record, START),
            field::<u64>(record, END),
        )
    };
    // Work that had not ended at the exit has no times.
    let nanoseconds = end.checked_sub(start).filter(|_| start != 0)?;
    let counters = crate::session()?.counters;
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let total = known.get(name).copied().unwrap_or_else(|| {
        let total = counters.kernel(name);
        known.insert(name.into(), total);
        total
    });
    total.add(nanoseconds);
    // A mangled name starts with `_Z` and the length of the function's own name.
    let own = name.strip_prefix(b"_Z").unwrap_or(name);
    let own = &own[own.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
    match kind {
        KERNEL if own.starts_with(b"nccl") => counters.communication.add(nanoseconds),
        KERNEL => counters.computation.add(nanoseconds),
        _ => {}
    }
    Some(())
}
