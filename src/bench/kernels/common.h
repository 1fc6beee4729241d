// What every kernel shares. The instructions that only a GPU has are in instructions.h; the CPU
// stand-in supplies its own.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// The widest access that one thread can make.
struct alignas(16) Vector {
  u32 word[4];
};

// The tensor cores' number formats, in the order that the host knows them by. FP8 is E4M3.
enum Format : u32 { TF32, FP16, BF16, FP8, INT8 };

// What the products of a format are added up in.
template <Format> struct Accumulator { using Type = float; };
template <> struct Accumulator<INT8> { using Type = int; };
template <Format F> using Sum = typename Accumulator<F>::Type;

#ifdef __CUDACC__
#include "instructions.h"
#else
#include "emulated.h"
#endif

DEVICE u32 thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Every check ends in the tally, whose sum the host compares with what it expects. Kernels count
// what is right and not what is wrong, so that a kernel which never ran cannot pass.
constexpr u32 TALLY_SLOTS = 16384;

DEVICE void count(u32* tally, u32 amount) { atomicAdd(&tally[thread_number() % TALLY_SLOTS], amount); }
