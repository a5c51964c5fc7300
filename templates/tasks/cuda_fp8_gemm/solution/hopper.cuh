// The PTX of Hopper's barriers, TMA and FP8 tensor cores.
#pragma once
#include <cuda.h>

#include <cstdint>

__device__ inline uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }

// A phase ends when enough threads, and all the bytes that they announced, have arrived.
struct Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address(this)), "r"(arrivals) : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address(this)) : "memory");
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(this)), "r"(bytes) : "memory");
  }
  __device__ void wait(int phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
        ::"r"(address(this)), "r"(phase & 1) : "memory");
  }
};

// Policies for L2. What is read only once should make way for the rest.
__device__ inline uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}
__device__ inline uint64_t evict_normal() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  return policy;
}

// Copies a tile to shared memory, with zeros past the matrix's edges.
__device__ inline void load_tile(void* target, const CUtensorMap& map, int row, int column, Barrier& barrier,
                                 uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;"
      ::"r"(address(target)), "l"(&map), "r"(column), "r"(row), "r"(address(&barrier)), "l"(policy) : "memory");
}

// Describes a tile to the tensor cores: its address, the 1024 bytes of eight rows, and the 128-byte swizzle.
__device__ inline uint64_t describe(const void* tile) {
  return (address(tile) & 0x3ffff) >> 4 | uint64_t(1024 >> 4) << 32 | uint64_t(1) << 62;
}

#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define ALL_SUMS SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)

// A warpgroup multiplies 64 rows of `a` by 128 rows of `b`, each of 128 e4m3 values.
__device__ inline void multiply(float (&sums)[64], const void* a, const void* b) {
  asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS::"memory");
#pragma unroll
  for (int at = 0; at < 128; at += 32) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %66, 0;"
        "  wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {"
        "  %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
        "  %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"
        "  %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"
        "  %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "  }, %64, %65, adds, 1, 1; }"
        : ALL_SUMS
        : "l"(describe(a) + at / 16), "l"(describe(b) + at / 16), "r"(at));
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
}
