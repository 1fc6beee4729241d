// Memory bandwidth, and the fills and checks that other benchmarks share.
//
// Word i of a buffer holds first + i * step, wrapping. Sums and multiples of such sequences are
// such sequences too, so the host knows every expected word without a pass over the data.
#include "common.h"

KERNEL(fill, u32* words, u32 length, u32 first, u32 step) {
  for (u32 i = thread_number(); i < length; i += gridDim.x * blockDim.x) words[i] = first + i * step;
}

KERNEL(count_right, const Vector* vectors, u32 length, u32 first, u32 step, u32* tally) {
  u32 right = 0;
  for (u32 i = thread_number(); i < length; i += gridDim.x * blockDim.x) {
    const Vector v = vectors[i];
    for (u32 w = 0; w < 4; w++) right += v.word[w] == first + (4 * i + w) * step;
  }
  count(tally, right);
}

KERNEL(count_launch, u32* tally) { count(tally, 1); }

// Gives each block tiles of UNROLL vectors a thread. `length` is a whole number of tiles: without a
// bounds check in the body, all loads are issued before the first is needed.
template <u32 UNROLL, class Read, class Use> DEVICE void for_tiles(u32 length, Read read, Use use) {
  const u32 tile = blockDim.x * UNROLL;
#pragma unroll 1
  for (u32 start = blockIdx.x * tile + threadIdx.x; start < length; start += gridDim.x * tile) {
    decltype(read(0)) held[UNROLL];
#pragma unroll
    for (u32 u = 0; u < UNROLL; u++) held[u] = read(start + u * blockDim.x);
#pragma unroll
    for (u32 u = 0; u < UNROLL; u++) use(start + u * blockDim.x, held[u]);
  }
}

template <u32 UNROLL, bool STREAMING> DEVICE void copy(Vector* to, const Vector* from, u32 length) {
  for_tiles<UNROLL>(
      length, [&](u32 i) { return load<STREAMING>(from + i); }, [&](u32 i, Vector v) { store<STREAMING>(to + i, v); });
}

struct Pair {
  Vector b, c;
};

template <u32 UNROLL, bool STREAMING> DEVICE void triad(Vector* a, const Vector* b, const Vector* c, u32 scale, u32 length) {
  for_tiles<UNROLL>(
      length, [&](u32 i) { return Pair{load<STREAMING>(b + i), load<STREAMING>(c + i)}; },
      [&](u32 i, Pair p) {
        for (u32 w = 0; w < 4; w++) p.b.word[w] += scale * p.c.word[w];
        store<STREAMING>(a + i, p.b);
      });
}

template <u32 UNROLL, bool STREAMING> DEVICE void sum(const Vector* from, u32 length, u32* tally) {
  u32 total = 0;
  for_tiles<UNROLL>(
      length, [&](u32 i) { return load<STREAMING>(from + i); },
      [&](u32, Vector v) { total += v.word[0] + v.word[1] + v.word[2] + v.word[3]; });
  count(tally, total);
}

#define VARIANT(U, S)                                                                                                       \
  KERNEL(copy_##U##_##S, Vector* to, const Vector* from, u32 length) { copy<U, S>(to, from, length); }                      \
  KERNEL(triad_##U##_##S, Vector* a, const Vector* b, const Vector* c, u32 scale, u32 length) {                             \
    triad<U, S>(a, b, c, scale, length);                                                                                    \
  }                                                                                                                         \
  KERNEL(read_##U##_##S, const Vector* from, u32 length, u32* tally) { sum<U, S>(from, length, tally); }

VARIANT(1, 0) VARIANT(2, 0) VARIANT(4, 0) VARIANT(8, 0)
VARIANT(1, 1) VARIANT(2, 1) VARIANT(4, 1) VARIANT(8, 1)
