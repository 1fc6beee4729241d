//! Finds and calls the real driver's functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const SUCCESS: c_int = 0;
const NOT_SUPPORTED: c_int = 801;

/// Every function that is wrapped or used has at most six arguments, all of them whole numbers or
/// pointers. Those travel in registers, where a function ignores any that it does not have.
pub type Arguments = [usize; 6];
type Pointer = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;

unsafe extern "C" {
    pub fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Pointer>;
}

/// A `Function` belongs to the driver or to CUPTI, and is looked up at its first use.
pub struct Function {
    name: &'static CStr,
    library: fn() -> *mut c_void,
    found: OnceLock<Option<Pointer>>,
}

fn driver() -> *mut c_void {
    // SAFETY: this only finds a library that is loaded already, as a dependency of this one.
    unsafe { dlopen(c"libgpuvitals-driver.so".as_ptr(), RTLD_LAZY | RTLD_NOLOAD) }
}

impl Function {
    pub const fn new(name: &'static CStr) -> Self {
        Self::of(driver, name)
    }

    pub const fn of(library: fn() -> *mut c_void, name: &'static CStr) -> Self {
        Self {
            name,
            library,
            found: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &'static [u8] {
        self.name.to_bytes()
    }

    pub fn pointer(&self) -> Option<Pointer> {
        if let Some(found) = self.found.get() {
            return *found;
        }
        // The loader takes a lock, and another thread may hold that while it calls this very
        // function from a library's constructor. So the lookup is not made inside `get_or_init`.
        let library = Some((self.library)()).filter(|library| !library.is_null());
        // SAFETY: the library is open, and the name ends in a NUL.
        let found = library.and_then(|library| unsafe { dlsym(library, self.name.as_ptr()) });
        *self.found.get_or_init(|| found)
    }

    /// Calls the function, or gives CUDA's code for "not supported" if the library lacks it.
    ///
    /// # Safety
    ///
    /// `given` must be what the function takes, in order.
    pub unsafe fn call<const N: usize>(&self, given: [usize; N]) -> c_int {
        let [a, b, c, d, e, f]: Arguments =
            std::array::from_fn(|position| given.get(position).copied().unwrap_or(0));
        // SAFETY: the caller vouches for the arguments.
        (self.pointer()).map_or(NOT_SUPPORTED, |function| unsafe {
            function(a, b, c, d, e, f)
        })
    }
}

/// Makes an argument through which a function writes its answer.
pub fn out<T>(answer: &mut T) -> usize {
    std::ptr::from_mut(answer) as usize
}
