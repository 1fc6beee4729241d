// A CUDA program that knows its own counts, and prints them as JSON under the names of a push. The
// tests run it on the stand-in driver, and the hardware check on a real one. It needs no toolkit:
//     c++ -std=c++20 counted.cpp -l:libcuda.so.1
//
// Its argument says how it ends: with that exit status, `kill` by SIGKILL, or `wait` for a signal.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

using Pointer = void*;
using Word = unsigned long;

extern "C" {
int cuGetProcAddress_v2(const char*, Pointer*, int, Word, Pointer);
int cuInit(unsigned);
int cuMemAlloc_v2(Pointer*, Word);
int cuMemcpyHtoD_v2(Pointer, Pointer, Word);
}

// CUDA_MEMCPY2D and CUDA_MEMCPY3D, with 1 for the host's memory, 2 for a GPU's and 4 for either.
struct Side2D { Word x, y, type; Pointer host, device, array; Word pitch; };
struct Copy2D { Side2D from, to; Word width, height; };
struct Side3D { Word x, y, z, level, type; Pointer host, device, array, reserved; Word pitch, height; };
struct Copy3D { Side3D from, to; Word width, height, depth; };

const char PTX[] = R"(.version 7.0
.target sm_70
.address_size 64
.visible .entry _Z5saxpyv() { ret; }
.visible .entry _Z28ncclDevKernel_AllReduce_Fakev() { ret; }
)";

std::map<std::string, Word> counts;
bool per_thread;

// Finds a function as the CUDA runtime does, and calls it.
template <class... Arguments> int attempt(const char* name, Arguments... arguments) {
  Pointer function = nullptr;
  if (cuGetProcAddress_v2(name, &function, 12000, per_thread ? 2 : 0, nullptr) || !function) return 500;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void check(const char* name, int result) {
  if (result) fprintf(stderr, "%s failed with %d\n", name, result), exit(99);
}

template <class... Arguments> void call(const char* name, Arguments... arguments) { check(name, attempt(name, arguments...)); }

void to_device(Word bytes) { counts["cudaToDevCount"]++, counts["to_device_bytes"] += bytes; }
void from_device(Word bytes) { counts["cudaFromDevCount"]++, counts["from_device_bytes"] += bytes; }
void on_device(Word bytes) { counts["on_device_count"]++, counts["on_device_bytes"] += bytes; }

void use_memory(Pointer stream, Word n) {
  std::vector<char> pageable(1 << 16);
  Pointer a, b, c, pinned, host = pageable.data();
  call("cuMemHostAlloc", &pinned, 1ul << 16, 0);
  call("cuMemAlloc", &a, 1ul << 16), call("cuMemAllocAsync", &b, 1ul << 16, stream);
  call("cuStreamSynchronize", stream);
  counts["cudaAllocSuccessCount"] += 2;
  counts["cudaAllocFailedCount"] += attempt("cuMemAlloc", &c, 1ul << 50) != 0;

  call("cuMemsetD8", a, 0, n), call("cuMemsetD32Async", b, 7, n, stream);
  counts["cudaMemSet0Count"] += 2;
  call("cuMemcpyHtoD", a, host, n + 1), to_device(n + 1);
  call("cuMemcpyHtoDAsync", a, pinned, n + 2, stream), to_device(n + 2);
  call("cuMemcpyDtoH", host, a, n + 3), from_device(n + 3);
  call("cuMemcpyDtoDAsync", b, a, n + 4, stream), on_device(n + 4);
  call("cuMemcpy", a, host, n + 5), to_device(n + 5);
  call("cuMemcpyAsync", pinned, b, n + 6, stream), from_device(n + 6);
  call("cuMemcpy", b, a, n + 7), on_device(n + 7);
  Copy2D plane{{0, 0, 1, host, nullptr, nullptr, 512}, {0, 0, 2, nullptr, a, nullptr, 512}, 100, 3};
  call("cuMemcpy2DAsync", &plane, stream), to_device(300);
  Copy3D volume{{0, 0, 0, 0, 4, nullptr, a, nullptr, nullptr, 512, 8}, {0, 0, 0, 0, 4, nullptr, pinned, nullptr, nullptr, 512, 8}, 10, 3, 5};
  call("cuMemcpy3D", &volume), from_device(150);

  // Neither a copy within the host, nor one that is only recorded into a graph, reaches the GPU.
  call("cuMemcpy", pinned, host, n);
  Pointer graph;
  call("cuStreamBeginCapture", stream, 0);
  call("cuMemcpyHtoDAsync", a, pinned, n, stream);
  call("cuStreamEndCapture", stream, &graph);

  call("cuMemFreeAsync", b, stream), call("cuMemFree", a);
  counts["cudaDeAllocCount"] += 2;
}

int main(int, char** arguments) {
  Pointer context, stream, module, kernel, direct;
  check("cuInit", cuInit(0));
  call("cuDevicePrimaryCtxRetain", &context, 0), call("cuCtxSetCurrent", context);
  call("cuStreamCreate", &stream, 0);
  check("cuMemAlloc_v2", cuMemAlloc_v2(&direct, 64)), counts["cudaAllocSuccessCount"]++;
  check("cuMemcpyHtoD_v2", cuMemcpyHtoD_v2(direct, &context, 8)), to_device(8);
  for (Word round = 0; round < 20; round++) per_thread = round % 2, use_memory(round % 4 == 3 ? nullptr : stream, 1000 + round);

  call("cuModuleLoadData", &module, PTX);
  for (const auto& [name, times] : std::map<std::string, int>{{"_Z5saxpyv", 700}, {"_Z28ncclDevKernel_AllReduce_Fakev", 30}}) {
    call("cuModuleGetFunction", &kernel, module, name.c_str());
    for (int i = 0; i < times; i++) call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr);
  }
  call("cuCtxSynchronize");

  // A child that exits, as a data loader's does, must not end its parent's run.
  if (!fork()) exit(0);
  for (int children = 0; wait(nullptr) > 0;) check("the count of children", children++);

  const char* separator = "{";
  for (const auto& [name, count] : counts) printf("%s\"%s\": %lu", separator, name.c_str(), count), separator = ", ";
  printf("}\n"), fflush(stdout);
  const std::string ending = arguments[1] ? arguments[1] : "0";
  if (ending == "kill") raise(SIGKILL);
  if (ending == "wait") pause();
  return std::stoi(ending);
}
