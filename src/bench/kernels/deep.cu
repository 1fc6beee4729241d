// The deep check's kernels for every GPU: FP32, FP64, and the making of fresh matrices.
#include "chains.h"
#include "deep.h"

KERNEL(checked_fp32, u32 seed, u32 rounds, u32* tally) { chains<float, 4, report<4>>(LEAST_FP32, seed, rounds, tally); }
KERNEL(checked_fp64, u32 seed, u32 rounds, u32* tally) { chains<double, 4, report<4>>(LEAST_FP64, seed, rounds, tally); }

// A whole number other than 0 that the format holds exactly. Where two full mantissas would make a
// sum inexact, A and B take turns to have the shorter one. Hopper adds FP8 products with 14 bits,
// and the other formats with 24.
DEVICE int element(Format format, u32 seed, u32 line, u32 k) {
  const bool is_short = (line < ROWS) == seed % 2;
  const u32 longest = format == FP8 ? 15 : format == INT8 ? 127 : format == BF16 ? 255 : 2047;
  const u32 most = !is_short ? longest : format == FP8 ? 7 : format == TF32 || format == BF16 ? 255 : 127;
  u32 h = (line * 128 + k + 1) * 2654435761u + seed * 3266489917u;
  h = (h ^ h >> 15) * 2246822519u;
  h = (h ^ h >> 13) * 3266489917u;
  const int magnitude = 1 + ((h >> 16) * most >> 16);
  return h & 0x8000 ? magnitude : -magnitude;
}

DEVICE u32 encoded(Format format, int value) {
  const u32 bits = bits_of(float(value)), sign = bits >> 31, rest = bits & 0x7fffffff;
  if (format == FP16) return sign << 15 | ((rest >> 13) - ((127 - 15) << 10));
  if (format == FP8) return sign << 7 | ((rest >> 20) - ((127 - 7) << 3));
  return format == TF32 ? bits : format == BF16 ? bits >> 16 : value & 0xff;
}

// One thread for each element of the product.
KERNEL(make_problem, Problem* problem, Format format, u32 seed) {
  const u32 i = thread_number(), per_word = format == TF32 ? 1 : format == FP16 || format == BF16 ? 2 : 4;
  int sum = 0;
  for (u32 k = 0; k < LINE_WORDS * per_word; k++) {
    sum += element(format, seed, i / COLUMNS, k) * element(format, seed, ROWS + i % COLUMNS, k);
  }
  problem->product[i / COLUMNS][i % COLUMNS] = sum;

  const u32 line = i / LINE_WORDS;
  if (line >= 2 * ROWS + COLUMNS) return;
  u32 word = 0;
  for (u32 part = 0; part < per_word; part++) {
    const int value = element(format, seed, line < ROWS ? line : line - ROWS, i % LINE_WORDS * per_word + part);
    word |= encoded(format, line / ROWS == 1 ? -value : value) << part * 32 / per_word;
  }
  problem->lines[line][i % LINE_WORDS] = word;
}
