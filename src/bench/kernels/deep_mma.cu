// The deep check's products through mma.sync, from Ampere on. Each warp takes 16 rows by 32 columns.
#include "deep.h"

template <Format F> DEVICE void checked_warp(const Problem* problem, u32 rounds, u32* tally) {
  constexpr u32 TILES = 4, STEPS = LINE_WORDS / 8;
  const u32 warp = thread_number() / 32, group = threadIdx.x % 32 / 4, word = threadIdx.x % 4;
  const u32 row = warp % 4 * 16, column = warp / 4 * 8 * TILES % COLUMNS;
  u32 a[2][STEPS][4], b[TILES][STEPS][2];
#pragma unroll
  for (u32 step = 0; step < STEPS; step++) {
#pragma unroll
    for (u32 r = 0; r < 8; r++) {
      a[r / 4][step][r % 4] = problem->lines[r / 4 * ROWS + row + group + r % 2 * 8][step * 8 + word + r % 4 / 2 * 4];
      b[r / 2][step][r % 2] = problem->lines[2 * ROWS + column + r / 2 * 8 + group][step * 8 + word + r % 2 * 4];
    }
  }
  Sum<F> d[TILES][4] = {};
  const auto add = [&](const u32 (&left)[STEPS][4]) {
#pragma unroll
    for (u32 i = 0; i < STEPS * TILES; i++) mma_16x8<F>(d[i % TILES], left[i / TILES], b[i % TILES][i / TILES]);
  };
  add(a[0]);
#pragma unroll 1
  for (u32 round = 0; round < rounds; round++) add(a[1]), add(a[0]);
  u32 right = 0;
#pragma unroll
  for (u32 i = 0; i < 4 * TILES; i++) {
    right += d[i / 4][i % 4] == Sum<F>(problem->product[row + accumulator_row(i)][column + accumulator_column(i)]);
  }
  report<4 * TILES>(tally, right);
}

#define VARIANT(name, F) \
  TEAM_KERNEL(checked_mma_##name, 512, const Problem* problem, u32 rounds, u32* tally) { checked_warp<F>(problem, rounds, tally); }

VARIANT(tf32, TF32) VARIANT(fp16, FP16) VARIANT(bf16, BF16) VARIANT(int8, INT8)
