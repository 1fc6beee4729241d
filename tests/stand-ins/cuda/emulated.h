// The GPU's side of the kernels, on the CPU: thread numbers, the instructions of instructions.h,
// and a count of the work done.
//
// Threads run one after the other. A block whose threads depend on each other is run twice: a
// rehearsal fills shared memory and notes each thread's mma operands, and the second pass computes.
// That is exact for kernels whose operands and branches do not depend on their results.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

struct Dimension {
  u32 x;
};
inline Dimension threadIdx, blockIdx, blockDim, gridDim;

struct Work {
  double bytes, fp32, fp64, tensor;
};
inline Work work;
inline bool rehearsing;
constexpr int MULTIPROCESSORS = 2;
// Added once, to the next arithmetic result of the last multiprocessor.
inline int miscalculation;

inline int mistake() { return blockIdx.x % MULTIPROCESSORS == MULTIPROCESSORS - 1 && !rehearsing ? std::exchange(miscalculation, 0) : 0; }

struct Fragments {
  u32 a[4], b[2];
};
inline std::vector<std::vector<Fragments>> noted;
inline size_t mma_calls;
inline u64 shared_memory;
inline std::map<std::pair<u64, u64>, std::vector<float>> products;

struct Kernel {
  std::function<void(void**)> run_thread;
  // 0 if its threads are independent.
  u32 team;

  void run(u32 blocks, u32 threads, void** arguments) const {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
      if (team) noted.assign(threads, {}), products.clear();
      for (int pass = team ? 0 : 1; pass < 2; pass++) {
        rehearsing = pass == 0;
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) mma_calls = 0, run_thread(arguments);
      }
    }
  }
};
inline std::map<std::string, Kernel> kernels;

template <class... Parameters> bool enrol(const char* name, void (*kernel)(Parameters...), u32 team) {
  const auto call = [kernel]<size_t... I>(void** arguments, std::index_sequence<I...>) { kernel(*static_cast<Parameters*>(arguments[I])...); };
  kernels[name] = {[call](void** arguments) { call(arguments, std::index_sequence_for<Parameters...>()); }, team};
  return true;
}

#define DEVICE static inline
#define TEAM_KERNEL(name, threads, ...)                           \
  static void name(__VA_ARGS__);                                  \
  static const bool enrolled_##name = enrol(#name, name, threads); \
  static void name(__VA_ARGS__)
#define KERNEL(name, ...) TEAM_KERNEL(name, 0, __VA_ARGS__)
#define SHARED alignas(1024) static

DEVICE void __syncthreads() {}
DEVICE void publish_to_tensor_cores() {}
DEVICE void wgmma_begin() {}
DEVICE void wgmma_finish() {}

DEVICE void atomicAdd(u32* to, u32 amount) { *to += rehearsing ? 0 : amount; }

template <bool> DEVICE Vector load(const Vector* from) { return work.bytes += sizeof(Vector), *from; }
template <bool> DEVICE void store(Vector* to, Vector v) { work.bytes += sizeof(Vector), *to = v; }

DEVICE float multiply_add(float a, float b, float c) { return work.fp32++, std::fma(a, b, c) + mistake(); }
DEVICE double multiply_add(double a, double b, double c) { return work.fp64++, std::fma(a, b, c) + mistake(); }

DEVICE u32 bits_of(float value) { return std::bit_cast<u32>(value); }
DEVICE u32 multiprocessor() { return blockIdx.x % MULTIPROCESSORS; }

template <Format F> constexpr u32 PER_WORD = F == TF32 ? 1 : F == FP16 || F == BF16 ? 2 : 4;

// A normal number with these widths of exponent and mantissa.
DEVICE float small_float(u32 bits, int exponent, int mantissa) {
  const int bias = (1 << (exponent - 1)) - 1, power = bits >> mantissa & ((1 << exponent) - 1);
  const float magnitude = std::ldexp((bits & ((1 << mantissa) - 1)) + (1 << mantissa), power - bias - mantissa);
  return bits >> (exponent + mantissa) & 1 ? -magnitude : magnitude;
}

// Element `part` of a word, counted from its low bits.
template <Format F> DEVICE Sum<F> element_of(u32 word, u32 part) {
  word >>= part * 32 / PER_WORD<F>;
  if constexpr (F == INT8) return static_cast<signed char>(word);
  if constexpr (F == FP8) return small_float(word, 4, 3);
  if constexpr (F == FP16) return small_float(word, 5, 10);
  return std::bit_cast<float>(F == BF16 ? word << 16 : word & 0xffffe000);
}

// The fragment layouts are those of the PTX manual's "Matrix Fragments" for mma.m16n8k8, k16 and k32.
template <Format F> DEVICE void mma_16x8(Sum<F> (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  if (rehearsing) return noted[threadIdx.x].push_back({{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  const u32 lane = threadIdx.x % 32;
  const auto of_lane = [&](u32 other) -> const Fragments& { return noted[threadIdx.x - lane + other].at(mma_calls); };
  for (u32 i = 0; i < 4; i++) {
    const u32 m = lane / 4 + i / 2 * 8, n = lane % 4 * 2 + i % 2;
    for (u32 word = 0; word < 8; word++) {
      const u32 left = of_lane(m % 8 * 4 + word % 4).a[m / 8 + word / 4 * 2], right = of_lane(n * 4 + word % 4).b[word / 4];
      for (u32 part = 0; part < PER_WORD<F>; part++) d[i] += element_of<F>(left, part) * element_of<F>(right, part);
    }
  }
  d[0] += mistake();
  mma_calls++, work.tensor += 4 * 16;
}

// Shared addresses have 18 bits, and the first array that a kernel names starts at 1024.
DEVICE u32 shared_address(const void* pointer) {
  const u64 byte = reinterpret_cast<u64>(pointer);
  if (!shared_memory) shared_memory = byte - 1024;
  return byte - shared_memory;
}

// Only the K-major layout with the 128-byte swizzle, which XORs address bits 7-9 into bits 4-6.
template <Format F> DEVICE float described(u64 descriptor, u32 row, u32 k) {
  if (descriptor >> 62 != 1) std::abort();
  const u32 start = (descriptor & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
  const u32 address = start + row / 8 * stride + row % 8 * 128 + k / PER_WORD<F> * 4;
  u32 word;
  memcpy(&word, reinterpret_cast<const void*>(shared_memory + (address ^ (address >> 3 & 0x70))), 4);
  return element_of<F>(word, k % PER_WORD<F>);
}

template <Format F> DEVICE void wgmma_64x256(Sum<F> (&d)[128], u64 a, u64 b) {
  if (rehearsing) return;
  std::vector<float>& product = products[{a, b}];
  if (product.empty()) {
    product.resize(64 * 256);
    for (u32 k = 0; k < 8 * PER_WORD<F>; k++) {
      std::array<float, 256> row_of_b;
      for (u32 n = 0; n < 256; n++) row_of_b[n] = described<F>(b, n, k);
      for (u32 m = 0; m < 64; m++) {
        const float factor = described<F>(a, m, k);
        for (u32 n = 0; n < 256; n++) product[m * 256 + n] += factor * row_of_b[n];
      }
    }
  }
  const u32 warp = threadIdx.x % 128 / 32, lane = threadIdx.x % 32;
  for (u32 i = 0; i < 128; i++) d[i] += product[(warp * 16 + lane / 4 + (i & 2) * 4) * 256 + i / 4 * 8 + lane % 4 * 2 + (i & 1)];
  d[0] += mistake();
  work.tensor += 128 * 16;
}
