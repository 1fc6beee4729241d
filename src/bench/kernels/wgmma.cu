// Tensor-core rate through wgmma, on Hopper only. A round is PASSES passes over k = 64, issued
// together before the warp group waits.
#include "matrices.h"

// A row of 64 BF16 values is 128 bytes. Under the 128-byte swizzle its eight 16-byte pieces are
// permuted by the row's number, so that reads spread over all banks.
DEVICE u32 swizzled(u32 row, u32 k) { return row * 64 + ((k / 8) ^ (row % 8)) * 8 + k % 8; }

template <u32 PASSES> DEVICE void group_tile(u32 rounds, u32* tally) {
  constexpr u32 HALF = 32;
  SHARED u16 operands[(64 + 256) * 64];
  for (u32 i = threadIdx.x; i < (64 + 256) * 64; i += blockDim.x) {
    const u32 row = i / 64, k = i % 64;
    operands[swizzled(row, k)] = bf16(row < 64 ? matrix_a<HALF>(row, k) : matrix_b<HALF>(row - 64, k));
  }
  publish_to_tensor_cores();
  __syncthreads();

  const u64 a = descriptor(operands), b = descriptor(operands + 64 * 64);
  float d[128] = {};
#pragma unroll 1
  for (u32 round = 0; round < rounds; round++) {
    // ptxas serialises the instructions unless fence, batch and wait share one loop body.
    wgmma_begin();
#pragma unroll
    for (u32 i = 0; i < 4 * PASSES; i++) wgmma_64x256<BF16>(d, a + i % 4 * 2, b + i % 4 * 2);
    wgmma_finish();
  }
  u32 right = 0;
#pragma unroll
  for (u32 i = 0; i < 128; i++) {
    right += is_right<HALF>(d[i], threadIdx.x % 128 / 32 * 16 + accumulator_row(i), accumulator_column(i % 16), rounds * PASSES);
  }
  count(tally, right);
}

#define VARIANT(P) TEAM_KERNEL(wgmma_##P, 384, u32 rounds, u32* tally) { group_tile<P>(rounds, tally); }

VARIANT(1) VARIANT(2) VARIANT(4)
