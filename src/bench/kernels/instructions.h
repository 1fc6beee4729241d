// Single GPU instructions. A function is compiled only into the modules that call it.
#pragma once

#define DEVICE static __device__ __forceinline__
#define KERNEL(name, ...) extern "C" __global__ void name(__VA_ARGS__)
// A kernel whose threads wait for each other, in blocks of at most `threads`.
#define TEAM_KERNEL(name, threads, ...) extern "C" __global__ void __launch_bounds__(threads) name(__VA_ARGS__)
#define SHARED __shared__ __align__(1024)

// A streaming access tells the caches that the data will not be needed again.
template <bool STREAMING> DEVICE Vector load(const Vector* from) {
  Vector v;
#define LOAD(op) asm volatile(op ".v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3]) : "l"(from))
  if (STREAMING) LOAD("ld.global.cs"); else LOAD("ld.global");
  return v;
}

template <bool STREAMING> DEVICE void store(Vector* to, Vector v) {
#define STORE(op) asm volatile(op ".v4.u32 [%4], {%0,%1,%2,%3};" :: "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3]), "l"(to) : "memory")
  if (STREAMING) STORE("st.global.cs"); else STORE("st.global");
}

DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
DEVICE double multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }

DEVICE u32 bits_of(float value) { return __float_as_uint(value); }

DEVICE u32 multiprocessor() {
  u32 id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

// D += A B for one warp: 16 rows of A by 8 columns of B, over 32 bytes of each.
template <Format F> DEVICE void mma_16x8(Sum<F> (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#define MMA(types, C)                                                                                 \
  asm volatile("mma.sync.aligned.m16n8" types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : C(d[0]), C(d[1]), C(d[2]), C(d[3])                                                   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (F == TF32) MMA("k8.row.col.f32.tf32.tf32.f32", "+f");
  if constexpr (F == FP16) MMA("k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (F == BF16) MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (F == INT8) MMA("k32.row.col.s32.s8.s8.s32", "+r");
}

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Tensor cores read shared memory through another proxy than the one that ordinary stores use.
DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DEVICE void wgmma_finish() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// D += A B for four warps: 64 rows of A by 256 columns of B, over 32 bytes of each in shared memory.
template <Format F> DEVICE void wgmma_64x256(Sum<F> (&d)[128], u64 a, u64 b) {
#define EIGHT(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7"
#define TEN(n) EIGHT(n) ",%" #n "8,%" #n "9,"
#define D4(C, i) C(d[i]), C(d[i + 1]), C(d[i + 2]), C(d[i + 3])
#define D32(C, i) D4(C, i), D4(C, i + 4), D4(C, i + 8), D4(C, i + 12), D4(C, i + 16), D4(C, i + 20), D4(C, i + 24), D4(C, i + 28)
#define WGMMA(types, options, C)                                                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256" types " {"                                                  \
               TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) EIGHT(12)     \
               "}, %128, %129, " options ";"                                                                      \
               : D32(C, 0), D32(C, 32), D32(C, 64), D32(C, 96)                                                    \
               : "l"(a), "l"(b))
  if constexpr (F == TF32) WGMMA("k8.f32.tf32.tf32", "1, 1, 1", "+f");
  if constexpr (F == FP16) WGMMA("k16.f32.f16.f16", "1, 1, 1, 0, 0", "+f");
  if constexpr (F == BF16) WGMMA("k16.f32.bf16.bf16", "1, 1, 1, 0, 0", "+f");
  if constexpr (F == FP8) WGMMA("k32.f32.e4m3.e4m3", "1, 1, 1", "+f");
  if constexpr (F == INT8) WGMMA("k32.s32.s8.s8", "1", "+r");
}
