"""CUDA's driver API through ctypes, for the programs that must not depend on a framework."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

# `wait` does what a collective does while it waits for a rank that never comes: one thread of each
# block polls a word of memory, and the others wait for that thread. It gives up after some time.
PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry nothing() { ret; }
.visible .entry wait(.param .u64 flag, .param .u64 nanoseconds) {
  .reg .pred %p; .reg .u32 %word; .reg .u64 %flag, %end, %now;
  mov.u32 %word, %tid.x; setp.ne.u32 %p, %word, 0; @%p bra DONE;
  ld.param.u64 %flag, [flag]; ld.param.u64 %end, [nanoseconds];
  mov.u64 %now, %globaltimer; add.u64 %end, %end, %now;
POLL:
  ld.volatile.global.u32 %word, [%flag]; setp.ne.u32 %p, %word, 0; @%p bra DONE;
  mov.u64 %now, %globaltimer; setp.lt.u64 %p, %now, %end; @%p bra POLL;
DONE:
  bar.sync 0; ret;
}
"""


class Driver:
    """The first visible GPU's primary context, which PyTorch uses too."""

    def __init__(self) -> None:
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.cuda, name)(*arguments):
            raise RuntimeError(f"{name} failed with {code}")

    def enter(self) -> None:
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def kernel(self, name: str, ptx: bytes = PTX) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), ptx)
        self.call("cuModuleGetFunction", byref(function), module, name.encode())
        return function

    def launch(self, kernel: c_void_p, blocks: int, threads: int, *arguments: c_uint64) -> None:
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, pointers, None)

    def allocate(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address

    def hang(self, seconds: float) -> None:
        flag = self.allocate(4)
        self.call("cuMemsetD8_v2", flag, 0, c_size_t(4))
        self.launch(self.kernel("wait"), 32, 512, flag, c_uint64(int(seconds * 1e9)))
        self.call("cuCtxSynchronize")
