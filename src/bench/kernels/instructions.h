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

// D += A B for one warp: 16 x 16 by 16 x 8, BF16 into FP32.
DEVICE void mma_16x8x16(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Tensor cores read shared memory through another proxy than the one that ordinary stores use.
DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DEVICE void wgmma_finish() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// D += A B for four warps: 64 x 16 by 16 x 256, BF16 into FP32, from shared memory.
DEVICE void wgmma_64x256x16(float (&d)[128], u64 a, u64 b) {
#define EIGHT(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7"
#define TEN(n) EIGHT(n) ",%" #n "8,%" #n "9,"
#define D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define D32(i) D4(i), D4(i + 4), D4(i + 8), D4(i + 12), D4(i + 16), D4(i + 20), D4(i + 24), D4(i + 28)
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
               TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) EIGHT(12)
               "}, %128, %129, 1, 1, 1, 0, 0;"
               : D32(0), D32(32), D32(64), D32(96)
               : "l"(a), "l"(b));
}
