//! Wraps the driver's functions that are counted. A program reaches them by their names, or through
//! `cuGetProcAddress`, as the CUDA runtime and NVIDIA's libraries do.

use std::ffi::{CStr, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::copies::{self, Layout, PLANE, VOLUME};
use crate::counters::Counters;
use crate::counters::Operation::{self, *};
use crate::driver::{Arguments, Function, SUCCESS, out};

/// A `Call` says what a function does, and so where its arguments are.
#[derive(Clone, Copy)]
enum Call {
    Lookup,
    Allocate,
    Release,
    Fill,
    /// The size is the third argument.
    Copy(Operation),
    CopyAnywhere,
    CopyToPeer,
    CopyBlock(&'static Layout),
}
use Call::*;

/// Defines each name as a wrapper. The number is the position of the stream among the arguments. A
/// name that ends in `_ptds` or `_ptsz` is the same function with a default stream for each thread.
macro_rules! wrap {
    ($($call:expr, $stream:expr => $($name:ident)+;)*) => {
        $($(
            #[allow(non_snake_case)]
            mod $name {
                use super::*;

                const NAME: &[u8] = concat!(stringify!($name), "\0").as_bytes();
                // SAFETY: the name ends in the one NUL that was just added.
                pub static REAL: Function = Function::new(unsafe { CStr::from_bytes_with_nul_unchecked(NAME) });

                #[unsafe(no_mangle)]
                pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_int {
                    // SAFETY: the arguments are the program's own for this function.
                    unsafe { forward(&REAL, $call, $stream, [a, b, c, d, e, f]) }
                }
            }
        )+)*

        /// Gives the wrapper of the real function at `address`, which the driver knows as `name`.
        fn wrapper(name: &[u8], address: usize) -> Option<usize> {
            [$($((&$name::REAL, $name::$name as *const () as usize)),+),*]
                .into_iter()
                .filter(|(real, _)| real.name().starts_with(name))
                .find(|(real, _)| real.pointer().is_some_and(|real| real as usize == address))
                .map(|(_, wrapper)| wrapper)
        }
    };
}

wrap! {
    Lookup, None => cuGetProcAddress cuGetProcAddress_v2;

    Allocate, None => cuMemAlloc_v2 cuMemAllocPitch_v2 cuMemAllocManaged cuMemCreate;
    Allocate, Some(2) => cuMemAllocAsync cuMemAllocAsync_ptsz;
    Allocate, Some(3) => cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz;
    Release, None => cuMemFree_v2 cuMemRelease;
    Release, Some(1) => cuMemFreeAsync cuMemFreeAsync_ptsz;

    Fill, None => cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2;
    Fill, None => cuMemsetD8_v2_ptds cuMemsetD16_v2_ptds cuMemsetD32_v2_ptds;
    Fill, None => cuMemsetD2D8_v2 cuMemsetD2D16_v2 cuMemsetD2D32_v2;
    Fill, None => cuMemsetD2D8_v2_ptds cuMemsetD2D16_v2_ptds cuMemsetD2D32_v2_ptds;
    Fill, Some(3) => cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async;
    Fill, Some(3) => cuMemsetD8Async_ptsz cuMemsetD16Async_ptsz cuMemsetD32Async_ptsz;
    Fill, Some(5) => cuMemsetD2D8Async cuMemsetD2D16Async cuMemsetD2D32Async;
    Fill, Some(5) => cuMemsetD2D8Async_ptsz cuMemsetD2D16Async_ptsz cuMemsetD2D32Async_ptsz;

    Copy(ToDevice), None => cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds;
    Copy(ToDevice), Some(3) => cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz;
    Copy(FromDevice), None => cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds;
    Copy(FromDevice), Some(3) => cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz;
    Copy(OnDevice), None => cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds;
    Copy(OnDevice), Some(3) => cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz;
    CopyAnywhere, None => cuMemcpy cuMemcpy_ptds;
    CopyAnywhere, Some(3) => cuMemcpyAsync cuMemcpyAsync_ptsz;
    CopyToPeer, None => cuMemcpyPeer cuMemcpyPeer_ptds;
    CopyToPeer, Some(5) => cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz;
    CopyBlock(&PLANE), None => cuMemcpy2D_v2 cuMemcpy2D_v2_ptds;
    CopyBlock(&PLANE), None => cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds;
    CopyBlock(&PLANE), Some(1) => cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz;
    CopyBlock(&VOLUME), None => cuMemcpy3D_v2 cuMemcpy3D_v2_ptds;
    CopyBlock(&VOLUME), Some(1) => cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz;
}

/// Calls the real function, and then counts what it did.
unsafe fn forward(real: &Function, call: Call, stream: Option<usize>, given: Arguments) -> c_int {
    let start = Instant::now();
    // SAFETY: the caller vouches for the arguments.
    let result = unsafe { real.call(given) };
    let nanoseconds = start.elapsed().as_nanos() as u64;
    let [first, second, third, _, fifth, _] = given;
    let done = match call {
        Allocate if result != SUCCESS => Some((FailedAllocation, 0)),
        _ if result != SUCCESS => None,
        Lookup => {
            // SAFETY: the driver has just read the name, and written the function's address.
            let (name, found) =
                unsafe { (CStr::from_ptr(first as _), &mut *(second as *mut usize)) };
            *found = wrapper(name.to_bytes(), *found).unwrap_or(*found);
            None
        }
        _ if stream.is_some_and(|position| is_capturing(real, given[position])) => None,
        Allocate => Some((Allocation, 0)),
        // Freeing nothing is the usual way to start a context.
        Release => (first != 0).then_some((Free, 0)),
        Fill => Some((Memset, 0)),
        Copy(direction) => Some((direction, third)),
        CopyAnywhere => copies::between(first, second).map(|direction| (direction, third)),
        CopyToPeer => Some((OnDevice, fifth)),
        // SAFETY: the driver has just accepted the description.
        CopyBlock(layout) => unsafe { layout.read(first) },
    };
    if let Some((operation, bytes)) = done
        && let Some(session) = crate::session()
    {
        let (total, copied) = session.counters.of(operation);
        total.add(nanoseconds);
        copied.fetch_add(bytes as u64, Relaxed);
        if operation == Allocation {
            note_gpu(session.counters);
        }
    }
    result
}

/// Tells whether the call was only recorded into a graph, and so has done nothing yet.
fn is_capturing(real: &Function, stream: usize) -> bool {
    static IS_CAPTURING: Function = Function::new(c"cuStreamIsCapturing");
    const LEGACY: usize = 1;
    const PER_THREAD: usize = 2;
    let stream = match stream {
        0 if real.name().ends_with(b"_ptsz") => PER_THREAD,
        // The legacy default stream cannot be captured.
        0 | LEGACY => return false,
        own => own,
    };
    let mut status = 0u32;
    // SAFETY: the driver has just accepted the stream, and the status is a 32-bit number.
    unsafe { IS_CAPTURING.call([stream, out(&mut status)]) };
    status != 0
}

fn note_gpu(counters: &Counters) {
    static DEVICE: Function = Function::new(c"cuCtxGetDevice");
    static UUID: Function = Function::new(c"cuDeviceGetUuid");
    let (mut device, mut uuid) = (0i32, [[0u8; 8]; 2]);
    // SAFETY: a device is an `int`, and a UUID is 16 bytes.
    let is_new = counters.gpu[1].load(Relaxed) == 0
        && unsafe {
            DEVICE.call([out(&mut device)]) == SUCCESS
                && UUID.call([out(&mut uuid), device as usize]) == SUCCESS
        };
    let [high, low] = uuid.map(u64::from_be_bytes);
    // Of two processes on different GPUs, only one may write its halves.
    if is_new && (counters.gpu[0].compare_exchange(0, high, Relaxed, Relaxed)).is_ok() {
        counters.gpu[1].store(low, Relaxed);
    }
}
