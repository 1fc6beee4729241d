// FP32 and FP64 multiply-add rate.
#include "chains.h"

#define VARIANT(C)                                                                                    \
  KERNEL(fp32_##C, u32 rounds, u32* tally) { chains<float, C, count>(LEAST_FP32, 0, rounds, tally); } \
  KERNEL(fp64_##C, u32 rounds, u32* tally) { chains<double, C, count>(LEAST_FP64, 0, rounds, tally); }

VARIANT(1) VARIANT(2) VARIANT(4) VARIANT(8)
