// The calls that applications make and benchmarks do not, for the tests of `gpuvitals run`. They move
// no data. driver.cpp includes this inside its `extern "C"` block.

Result cuCtxGetDevice(int* device) { return *device = current - cards.data(), SUCCESS; }
Result cuStreamSynchronize(void*) { return SUCCESS; }
Result cuMemAllocAsync(char** address, size_t bytes, void*) { return allocate_on_card(address, bytes); }
Result cuMemFreeAsync(char* address, void*) { return free_on_card(address); }

#define DOES_NOTHING(name) \
  Result name() { return SUCCESS; }
DOES_NOTHING(cuMemsetD8_v2) DOES_NOTHING(cuMemsetD32Async) DOES_NOTHING(cuMemcpy) DOES_NOTHING(cuMemcpyDtoDAsync_v2)
DOES_NOTHING(cuMemcpyHtoD_v2) DOES_NOTHING(cuMemcpyHtoDAsync_v2) DOES_NOTHING(cuMemcpyHtoDAsync_v2_ptsz)
DOES_NOTHING(cuMemcpy2DAsync_v2) DOES_NOTHING(cuMemcpy3D_v2)

// The handle 2 is the thread's own default stream, which the null stream of a `_ptsz` call means too.
static void* capturing;
Result cuStreamBeginCapture_v2(void* stream, int) { return capturing = stream ? stream : reinterpret_cast<void*>(2), SUCCESS; }
Result cuStreamEndCapture(void*, void**) { return capturing = nullptr, SUCCESS; }
Result cuStreamIsCapturing(void* stream, int* status) { return *status = stream && stream == capturing, SUCCESS; }

// Only the memory's type: 1 for pinned memory, 2 for a GPU's, and 0 for what the driver does not know.
Result cuPointerGetAttributes(unsigned count, int* attributes, unsigned** answers, char* address) {
  if (count != 1 || attributes[0] != 2) return INVALID_VALUE;
  const auto after = allocations.upper_bound(address);
  const bool is_known = after != allocations.begin() && address < std::prev(after)->first + std::prev(after)->second.bytes;
  return *answers[0] = !is_known ? 0 : owner(address) ? 2 : 1, SUCCESS;
}

// It gives the newest version of a function, and with the flag 2 the one with per-thread streams.
Result cuGetProcAddress_v2(const char* name, void** function, int, unsigned long flags, void*) {
  Dl_info self;
  dladdr(&capturing, &self);
  void* library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  for (const char* suffix : {flags == 2 ? "_v2_ptsz" : "_v2", "_v2", ""}) {
    if ((*function = dlsym(library, (std::string(name) + suffix).c_str()))) return SUCCESS;
  }
  return NOT_FOUND;
}
