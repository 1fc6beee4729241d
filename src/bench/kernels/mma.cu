// Tensor-core rate through mma.sync, from Ampere on. A round is one pass over k = 32.
#include "matrices.h"

template <u32 TILES> DEVICE void warp_tiles(u32 rounds, u32* tally) {
  constexpr u32 HALF = 16;
  const u32 group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  u32 a[4], b[TILES][2][2];
  float d[TILES][4] = {};
#pragma unroll
  for (u32 r = 0; r < 4; r++) {
    const u32 m = group + r % 2 * 8, k = pair + r / 2 * 8;
    a[r] = bf16(matrix_a<HALF>(m, k)) | bf16(matrix_a<HALF>(m, k + 1)) << 16;
#pragma unroll
    for (u32 t = 0; t < TILES; t++) {
      const u32 n = t * 8 + group, k = pair + r * 8;
      b[t][r / 2][r % 2] = bf16(matrix_b<HALF>(n, k)) | bf16(matrix_b<HALF>(n, k + 1)) << 16;
    }
  }
#pragma unroll 4
  for (u32 round = 0; round < rounds; round++) {
#pragma unroll
    for (u32 i = 0; i < 2 * TILES; i++) mma_16x8<BF16>(d[i % TILES], a, b[i % TILES][i / TILES]);
  }
  u32 right = 0;
#pragma unroll
  for (u32 i = 0; i < 4 * TILES; i++) right += is_right<HALF>(d[i / 4][i % 4], accumulator_row(i), accumulator_column(i), rounds);
  count(tally, right);
}

#define VARIANT(T) TEAM_KERNEL(mma_##T, 512, u32 rounds, u32* tally) { warp_tiles<T>(rounds, tally); }

VARIANT(1) VARIANT(2) VARIANT(4) VARIANT(8)
