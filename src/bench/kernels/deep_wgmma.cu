// The deep check's products through wgmma, on Hopper only. Each warp group takes the whole product.
#include "deep.h"

template <Format F> DEVICE void checked_group(const Problem* problem, u32 rounds, u32* tally) {
  SHARED u32 lines[2 * ROWS + COLUMNS][LINE_WORDS];
  for (u32 i = threadIdx.x; i < (2 * ROWS + COLUMNS) * LINE_WORDS; i += blockDim.x) {
    const u32 line = i / LINE_WORDS, word = i % LINE_WORDS;
    // The 128-byte swizzle permutes a line's eight 16-byte pieces by the line's number.
    lines[line][word ^ line % 8 * 4] = problem->lines[line][word];
  }
  publish_to_tensor_cores();
  __syncthreads();

  const u64 a = descriptor(lines), minus_a = descriptor(lines + ROWS), b = descriptor(lines + 2 * ROWS);
  Sum<F> d[128] = {};
#pragma unroll 1
  for (u32 pass = 0; pass < 2 * rounds + 1; pass++) {
    const u64 left = pass % 2 ? minus_a : a;
    wgmma_begin();
#pragma unroll
    for (u32 step = 0; step < 4; step++) wgmma_64x256<F>(d, left + step * 2, b + step * 2);
    wgmma_finish();
  }
  u32 right = 0;
#pragma unroll
  for (u32 i = 0; i < 128; i++) {
    right += d[i] == Sum<F>(problem->product[threadIdx.x % 128 / 32 * 16 + accumulator_row(i)][accumulator_column(i)]);
  }
  report<128>(tally, right);
}

#define VARIANT(name, F) \
  TEAM_KERNEL(checked_wgmma_##name, 384, const Problem* problem, u32 rounds, u32* tally) { checked_group<F>(problem, rounds, tally); }

VARIANT(tf32, TF32) VARIANT(fp16, FP16) VARIANT(bf16, BF16) VARIANT(fp8, FP8) VARIANT(int8, INT8)
