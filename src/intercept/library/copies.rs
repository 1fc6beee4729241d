//! Works out the direction and the size of a copy from the arguments of the call.

use crate::counters::Operation::{self, *};
use crate::driver::{Function, out};

/// These values come from `CUmemorytype`.
const HOST: u32 = 1;
const UNIFIED: u32 = 4;

/// A layout gives the offsets, in bytes, of the fields of `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D`.
pub struct Layout {
    /// The destination's and the source's type of memory are at these offsets. Each device address
    /// follows 16 bytes later.
    types: [usize; 2],
    extents: &'static [usize],
}

pub const PLANE: Layout = Layout {
    types: [72, 16],
    extents: &[112, 120],
};
pub const VOLUME: Layout = Layout {
    types: [120, 32],
    extents: &[176, 184, 192],
};

/// Gives the direction of a copy, or `None` for one within the host, which is not counted.
fn direction([to_host, from_host]: [bool; 2]) -> Option<Operation> {
    match (to_host, from_host) {
        (false, true) => Some(ToDevice),
        (true, false) => Some(FromDevice),
        (false, false) => Some(OnDevice),
        (true, true) => None,
    }
}

fn is_on_host(address: usize) -> bool {
    static ATTRIBUTES: Function = Function::new(c"cuPointerGetAttributes");
    const MEMORY_TYPE: u32 = 2;
    // For memory that it does not know, the driver succeeds and leaves the type 0.
    let (mut attribute, mut kind) = (MEMORY_TYPE, 0u32);
    let mut answers = [out(&mut kind)];
    // SAFETY: one attribute is asked for, whose answer is a 32-bit number.
    unsafe { ATTRIBUTES.call([1, out(&mut attribute), out(&mut answers), address]) };
    kind <= HOST
}

/// Gives the direction of a copy between two addresses of the unified address space.
pub fn between(to: usize, from: usize) -> Option<Operation> {
    direction([to, from].map(is_on_host))
}

impl Layout {
    /// Reads the direction and the size of a copy from its description.
    ///
    /// # Safety
    ///
    /// `description` must point to a structure of this layout.
    pub unsafe fn read(&self, description: usize) -> Option<(Operation, usize)> {
        // SAFETY: each offset is that of a field, and an enumeration is padded to eight bytes.
        let field = |offset| unsafe { *((description + offset) as *const usize) };
        let ends = self.types.map(|offset| match field(offset) as u32 {
            UNIFIED => is_on_host(field(offset + 16)),
            kind => kind == HOST,
        });
        let bytes = self.extents.iter().map(|&offset| field(offset)).product();
        Some((direction(ends)?, bytes))
    }
}
