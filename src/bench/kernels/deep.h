// What the deep check's kernels share: the matrices that they multiply, and their report.
//
// A tensor kernel adds A B, and then -A B and A B in turn, so that its sums stay exact however long
// it runs. A passing error stays to the end, and one that repeats shows in the odd product.
#pragma once
#include "matrices.h"

constexpr u32 ROWS = 64, COLUMNS = 256;
// Each row of A and each column of B is 128 bytes long, whatever the format.
constexpr u32 LINE_WORDS = 32;

struct Problem {
  // The rows of A, those of -A, and the columns of B.
  u32 lines[2 * ROWS + COLUMNS][LINE_WORDS];
  // A B, as the integer units compute it.
  int product[ROWS][COLUMNS];
};

// Each multiprocessor has two slots of the tally: its right results, and its wrong ones.
template <u32 RESULTS> DEVICE void report(u32* tally, u32 right) {
  u32* slots = tally + 2 * multiprocessor() % TALLY_SLOTS;
  atomicAdd(slots, right);
  if (right != RESULTS) atomicAdd(slots + 1, RESULTS - right);
}
