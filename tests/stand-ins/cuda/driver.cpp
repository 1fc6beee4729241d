// A stand-in for libcuda.so.1 that runs the kernels' own source on the CPU, for a tiny card with a
// modelled clock. Its figures say nothing about any GPU. It exports only what driver 535 has.
//
// $CUDA_STAND_IN is a folder. Each line of its file `cards` is a GPU:
//     UUID MAJOR MINOR SPEED FAULT
// SPEED scales its kernels' rates. FAULT is one of:
//     none
//     corrupt    kernels, copies and memsets get a few values wrong
//     dying      the same, and the first FP32 kernel then crashes the run
//     idle       launches succeed and do nothing
//     no_tensor  so do those of the tensor kernels alone
//     hang, crash, error   what the first wait for the GPU does
//     no_peers   it cannot reach other GPUs
// These take the deep check to find:
//     bad_address          one bit is stuck at 1, three quarters of the way through the memory
//     bad_multiprocessor   multiprocessor 1 gets one INT8 result of each launch wrong
//     hot_wrong, hot_slow  the card miscalculates, or runs at half speed, after two rounds of load
//     bad_link             copies between it and the card on the first line arrive wrong
//     bad_path             so do all its copies to other cards
// The stand-in appends the name of each kernel that it runs to the file `launched`, and a dot for
// each round of a deep check to `rounds`.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <set>

#include "fma.cu"
#undef VARIANT
#include "memory.cu"
#undef VARIANT
#include "mma.cu"
#undef VARIANT
#include "wgmma.cu"
#undef VARIANT
#include "deep.cu"
#include "deep_mma.cu"
#undef VARIANT
#include "deep_wgmma.cu"

namespace {

enum Result { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NO_BINARY = 209, NOT_FOUND = 500, LAUNCH_FAILED = 719 };

constexpr int MEMORY_KILOHERTZ = 25000, BUS_BITS = 32;
constexpr size_t MEMORY_BYTES = 32 << 20, PAGE = 4096;
// The NVML stand-in must report this clock.
constexpr double HERTZ = 1e6;
constexpr double MEMORY_RATE = 2e3 * MEMORY_KILOHERTZ * BUS_BITS / 8, HOST_RATE = 5e7, PEER_RATE = 1e8, LAUNCH_SECONDS = 2e-6;

struct Card {
  std::string uuid;
  int major, minor;
  double speed;
  std::string fault;
  bool is_first = false;
  size_t allocated = 0;
  // A short run may take 5% of the card. The deep check asks what is free, and may take that.
  size_t allowed = MEMORY_BYTES / 20;
  char* stuck_byte = nullptr;
  int rounds = 0;
  std::set<Card*> peers;
};

struct Allocation {
  size_t bytes;
  // Null for host memory.
  Card* card;
};

std::vector<Card> cards;
Card* current;
std::map<char*, Allocation> allocations;
double now;

std::string in_folder(const char* name) { return std::string(getenv("CUDA_STAND_IN")) + "/" + name; }

// Memory ends at a page that faults, so an overrun crashes the run.
char* allocate(size_t bytes, Card* card) {
  const size_t rounded = (bytes + PAGE - 1) / PAGE * PAGE;
  char* start = static_cast<char*>(mmap(nullptr, rounded + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + rounded, PAGE, PROT_NONE);
  memset(start, 0xa5, rounded);
  allocations[start + rounded - bytes] = {bytes, card};
  return start + rounded - bytes;
}

Card* owner(char* address) { return std::prev(allocations.upper_bound(address))->second.card; }

bool corrupts(const Card* card) { return card && (card->fault == "corrupt" || card->fault == "dying"); }

bool spoils_copies(const Card* card, const Card* other) {
  return corrupts(card) || (card && other && (card->fault == "bad_path" || (card->fault == "bad_link" && other->is_first)));
}

// Best at 256 threads, 2 blocks a multiprocessor, a kernel name ending in _4, and then in _1.
double efficiency(const std::string& name, u32 blocks, u32 threads) {
  int first = 4, second = 1;
  sscanf(name.c_str(), "%*[^_]_%d_%d", &first, &second);
  const auto off = [](double ratio) { return std::abs(std::log2(ratio)); };
  return 0.95 - 0.04 * off(threads / 256.0) - 0.06 * off(first / 4.0) - 0.01 * off(blocks / (2.0 * MULTIPROCESSORS)) - 0.02 * (1 - second);
}

}  // namespace

extern "C" {

// The stand-in for CUPTI sets this, to hear of each launch.
void (*stand_in_tracer)(const char* kernel);

Result cuInit(unsigned) {
  if (!cards.empty()) return SUCCESS;
  std::ifstream file(in_folder("cards"));
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  for (Card card{.is_first = true}; file >> card.uuid >> card.major >> card.minor >> card.speed >> card.fault; card.is_first = false) {
    // Backwards, since CUDA's order need not be NVML's.
    if (!visible || strstr(visible, card.uuid.c_str())) cards.insert(cards.begin(), card);
  }
  const char* injected = getenv("CUDA_INJECTION64_PATH");
  if (void* tool = injected ? dlopen(injected, RTLD_NOW) : nullptr) reinterpret_cast<int (*)()>(dlsym(tool, "InitializeInjection"))();
  return cards.empty() ? NO_DEVICE : SUCCESS;
}

Result cuDeviceGetCount(int* count) { return *count = cards.size(), SUCCESS; }
Result cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
Result cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = MEMORY_BYTES, SUCCESS; }

Result cuDeviceGetUuid(unsigned char* bytes, int device) {
  std::string digits = cards.at(device).uuid.substr(4);
  std::erase(digits, '-');
  for (int i = 0; i < 16; i++) bytes[i] = std::stoi(digits.substr(2 * i, 2), nullptr, 16);
  return SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  const Card& card = cards.at(device);
  const std::map<int, int> known = {{16, MULTIPROCESSORS}, {18, 0}, {36, MEMORY_KILOHERTZ}, {37, BUS_BITS}, {38, 64 << 10},
                                    {39, 2048}, {75, card.major}, {76, card.minor}, {87, 2}};
  return known.contains(attribute) ? (*value = known.at(attribute), SUCCESS) : INVALID_VALUE;
}

Result cuDevicePrimaryCtxRetain(Card** context, int device) {
  *context = &cards.at(device);
  // This is how the NVML stand-in learns of a process.
  std::ofstream(std::string(getenv("NVML_STAND_IN_PROCESSES")) + "/" + (*context)->uuid + "." + std::to_string(getpid()));
  return SUCCESS;
}

Result cuCtxSetCurrent(Card* context) { return current = context, SUCCESS; }
Result cuCtxEnablePeerAccess(Card* peer, unsigned) { return peer != current && current->peers.insert(peer).second ? SUCCESS : INVALID_VALUE; }
Result cuCtxDisablePeerAccess(Card* peer) { return current->peers.erase(peer) ? SUCCESS : INVALID_VALUE; }
Result cuDeviceCanAccessPeer(int* can, int device, int) { return *can = cards.at(device).fault != "no_peers", SUCCESS; }

Result cuCtxSynchronize() {
  while (current->fault == "hang") pause();
  if (current->fault == "crash") abort();
  return current->fault == "error" ? LAUNCH_FAILED : SUCCESS;
}

Result cuStreamCreate(void** stream, unsigned) { return *stream = new char, SUCCESS; }
Result cuEventCreate(double** event, unsigned) { return *event = new double, SUCCESS; }
Result cuEventRecord(double* event, void*) { return *event = now, SUCCESS; }
Result cuEventElapsedTime(float* milliseconds, double* start, double* end) { return *milliseconds = 1e3 * (*end - *start), SUCCESS; }

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = current->allowed = MEMORY_BYTES;
  return *free = MEMORY_BYTES - current->allocated, SUCCESS;
}

// Like NVIDIA's, no exported function calls another, which a library in front of it would see.
static Result allocate_on_card(char** address, size_t bytes) {
  constexpr size_t BAD_ADDRESS = MEMORY_BYTES / 4 * 3;
  const size_t start = current->allocated;
  if (start + bytes > current->allowed) return OUT_OF_MEMORY;
  current->allocated += bytes;
  *address = allocate(bytes, current);
  if (current->fault == "bad_address" && BAD_ADDRESS - start < bytes) current->stuck_byte = *address + (BAD_ADDRESS - start);
  return SUCCESS;
}

static Result free_on_card(char* address) {
  if (!allocations.contains(address)) return INVALID_VALUE;
  current->allocated -= allocations[address].bytes;
  return allocations.erase(address), SUCCESS;
}

Result cuMemAlloc_v2(char** address, size_t bytes) { return allocate_on_card(address, bytes); }
Result cuMemFree_v2(char* address) { return free_on_card(address); }
Result cuMemHostAlloc(char** address, size_t bytes, unsigned) { return *address = allocate(bytes, nullptr), SUCCESS; }
Result cuMemcpyDtoH_v2(char* to, char* from, size_t bytes) { return memcpy(to, from, bytes), SUCCESS; }

Result cuMemsetD8Async(char* to, unsigned char value, size_t bytes, void*) {
  memset(to, value, bytes);
  if (corrupts(current) && bytes > 4 * TALLY_SLOTS) to[bytes / 2] ^= 1;
  return now += LAUNCH_SECONDS + bytes / MEMORY_RATE, SUCCESS;
}

Result cuMemcpyAsync(char* to, char* from, size_t bytes, void*) {
  memcpy(to, from, bytes);
  if (spoils_copies(owner(to), owner(from)) || spoils_copies(owner(from), owner(to))) to[bytes / 2]++;
  return now += LAUNCH_SECONDS + bytes / (owner(to) && owner(from) ? PEER_RATE : HOST_RATE), SUCCESS;
}

Result cuModuleLoadData(std::string** module, const char* ptx) {
  int target = 0;
  char exactly = 0;
  sscanf(strstr(ptx, ".target"), ".target sm_%d%c", &target, &exactly);
  const int capability = 10 * current->major + current->minor;
  if (exactly == 'a' ? capability != target : capability < target) return NO_BINARY;
  return *module = new std::string(ptx), SUCCESS;
}

using Function = decltype(kernels)::value_type;

Result cuModuleGetFunction(Function** function, std::string* module, const char* name) {
  if (module->find(std::string(name) + "() { ret; }") != std::string::npos) kernels.insert({name, {[](void**) {}, 0}});
  if (!kernels.contains(name) || module->find(".entry " + std::string(name) + "(") == std::string::npos) return NOT_FOUND;
  return *function = &*kernels.find(name), SUCCESS;
}

Result cuLaunchKernel(Function* function, u32 blocks, u32, u32, u32 threads, u32, u32, u32, void*, void** arguments, void**) {
  const auto& [name, kernel] = *function;
  if (blocks == 0 || threads == 0 || threads > (kernel.team ? kernel.team : 1024)) return INVALID_VALUE;
  if (stand_in_tracer) stand_in_tracer(name.c_str());
  static std::set<std::string> launched;
  if (launched.insert(name).second) std::ofstream(in_folder("launched"), std::ios::app) << name << "\n";
  if (current->fault == "dying" && name.starts_with("fp32")) abort();
  // Each round of the deep check has one stretch of FP32.
  static std::string previous;
  if (name == "checked_fp32" && previous != name) current->rounds++, std::ofstream(in_folder("rounds"), std::ios::app) << ".";
  previous = name;
  const bool corrupt = corrupts(current), is_hot = current->rounds >= 2;
  work = {}, shared_memory = 0;
  miscalculation = corrupt || (current->fault == "hot_wrong" && is_hot) || (current->fault == "bad_multiprocessor" && name.ends_with("int8"));
  if (current->fault != "idle" && !(current->fault == "no_tensor" && kernel.team)) kernel.run(blocks, threads, arguments);
  if (corrupt && work.bytes > 0) **static_cast<u32**>(arguments[0]) ^= 1u << 31;
  if (current->stuck_byte) *current->stuck_byte |= 4;
  const double speed = current->speed * (current->fault == "hot_slow" && is_hot ? 0.5 : 1);
  const double clocks = (work.fp32 / 128 + work.fp64 / 64 + work.tensor / 2048) / MULTIPROCESSORS;
  now += LAUNCH_SECONDS + (work.bytes / MEMORY_RATE + clocks / HERTZ) / efficiency(name, blocks, threads) / speed;
  return SUCCESS;
}

#include "applications.h"

}  // extern "C"
