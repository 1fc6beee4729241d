// A stand-in for libcupti.so.13, with the activity records of kernels only. Each launch on the
// stand-in driver lasts a millisecond. With $CUPTI_STAND_IN_TAKEN set, a profiler has subscribed.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>

namespace {

enum Result { SUCCESS = 0, MAX_LIMIT_REACHED = 12, MULTIPLE_SUBSCRIBERS = 39 };
constexpr uint32_t CONCURRENT_KERNEL = 10;

// The fields of CUpti_ActivityKernel9 that lie before the name, and room for those after it.
struct Record {
  uint32_t kind;
  uint8_t cache_and_shared_memory[4];
  uint32_t partitioning[2];
  uint64_t start, end, completed;
  uint32_t device, context, stream, grid[3], block[3], memory[4], correlation;
  int64_t grid_id;
  const char* name;
  uint8_t rest[96];
};

void (*request)(Record**, size_t*, size_t*);
void (*complete)(void*, uint32_t, Record*, size_t, size_t);
Record* buffer;
size_t size, used;

void flush() {
  if (buffer) complete(nullptr, 0, buffer, size, used * sizeof(Record));
  buffer = nullptr, used = 0;
}

void launched(const char* name) {
  static uint64_t now = 1;
  size_t most;
  if ((used + 1) * sizeof(Record) > size) flush();
  if (!buffer) request(&buffer, &size, &most);
  Record& record = buffer[used++] = {};
  record.kind = CONCURRENT_KERNEL, record.name = name, record.start = now, record.end = now += 1000000;
}

}  // namespace

extern "C" {

Result cuptiSubscribe(void**, void*, void*) { return getenv("CUPTI_STAND_IN_TAKEN") ? MULTIPLE_SUBSCRIBERS : SUCCESS; }
Result cuptiUnsubscribe(void*) { return SUCCESS; }
Result cuptiActivityRegisterCallbacks(decltype(request) a, decltype(complete) b) { return request = a, complete = b, SUCCESS; }
Result cuptiActivityFlushAll(uint32_t) { return flush(), SUCCESS; }

Result cuptiActivityEnable(uint32_t kind) {
  void* tracer = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "stand_in_tracer");
  if (kind == CONCURRENT_KERNEL) *static_cast<decltype(&launched)*>(tracer) = launched;
  return SUCCESS;
}

Result cuptiActivityGetNextRecord(Record* records, size_t bytes, Record** record) {
  *record = *record ? *record + 1 : records;
  return *record < records + bytes / sizeof(Record) ? SUCCESS : MAX_LIMIT_REACHED;
}

}  // extern "C"
