// Chains of exact FP32 or FP64 multiply-adds.
//
// A step adds a * a and then -(a - 1) * (a + 1), which is exactly 1 in all. The products fill the
// mantissa, nothing is rounded, an error stays to the end, and the result counts the steps.
#pragma once
#include "common.h"

// Multiply-adds in one round of a thread's loop.
constexpr u32 FMAS_A_ROUND = 256;
// With these, a * a stays below 2^23 and 2^52, which leaves FP32 room for 2^23 steps.
enum : u32 { LEAST_FP32 = 1400, LEAST_FP64 = 33000000 };

// `seed` chooses the factors, and `tell` gets the number of chains that came out right.
template <class Real, u32 CHAINS, void (*tell)(u32*, u32)> DEVICE void chains(u32 least_a, u32 seed, u32 rounds, u32* tally) {
  constexpr u32 STEPS = FMAS_A_ROUND / 2 / CHAINS;
  const Real a = least_a + (thread_number() + seed) * 2654435761u % least_a;
  const Real below = 1 - a, above = a + 1;
  Real x[CHAINS];
#pragma unroll
  for (u32 c = 0; c < CHAINS; c++) x[c] = c + 1;
#pragma unroll 1
  for (u32 round = 0; round < rounds; round++) {
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
#pragma unroll
      for (u32 c = 0; c < CHAINS; c++) x[c] = multiply_add(a, a, x[c]);
#pragma unroll
      for (u32 c = 0; c < CHAINS; c++) x[c] = multiply_add(below, above, x[c]);
    }
  }
  u32 right = 0;
#pragma unroll
  for (u32 c = 0; c < CHAINS; c++) right += x[c] == Real(c + 1 + rounds * STEPS);
  tell(tally, right);
}
