// The operands of the tensor benchmarks: whole numbers that fill BF16's mantissa, so that the cores
// switch as they do on real data while every sum stays exact.
//
// Along k, the second half of A repeats the first. The second half of B is the negative of the
// first, plus 1 at k = n % HALF. Each pass over k thus adds A[m][n % HALF] to D[m][n].
#pragma once
#include "common.h"

DEVICE int scattered(u32 row, u32 k) {
  u32 h = (row * 64 + k + 1) * 2654435761u;
  h = (h ^ h >> 15) * 2246822519u;
  const int magnitude = 1 + (h >> 16) % 254;
  return h & 0x100 ? magnitude : -magnitude;
}

template <u32 HALF> DEVICE int matrix_a(u32 m, u32 k) { return scattered(m, k % HALF); }

template <u32 HALF> DEVICE int matrix_b(u32 n, u32 k) {
  const int b = scattered(1000 + n, k % HALF);
  return k < HALF ? b : (k % HALF == n % HALF) - b;
}

template <u32 HALF> DEVICE bool is_right(float d, u32 m, u32 n, u32 passes) {
  return d == float(matrix_a<HALF>(m, n) * int(passes));
}

DEVICE u32 bf16(int value) { return bits_of(float(value)) >> 16; }

// Where element i of a thread's accumulators lies in its warp's 16 rows of D.
DEVICE u32 accumulator_row(u32 i) { return threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
DEVICE u32 accumulator_column(u32 i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// For wgmma: the address, bytes from one group of eight rows to the next, and the 128-byte
// swizzle. Sizes are in 16 bytes.
DEVICE u64 descriptor(const void* matrix) {
  return u64(shared_address(matrix) >> 4 & 0x3fff) | u64(1) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
}
