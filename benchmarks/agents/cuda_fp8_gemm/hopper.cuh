// Thin wrappers of Hopper's PTX. Shared memory is addressed by 32-bit offsets.
#pragma once
#include <cuda.h>
#include <cstdint>

#define DEVICE __device__ __forceinline__

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The same place in the shared memory of another block of the cluster.
DEVICE uint32_t peer_address(const void* pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// True in one lane of the warp.
DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Programmatic dependent launch: a kernel may start early, but must wait before it reads or writes global memory.
DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

// An mbarrier: a phase ends when all its arrivals and all its expected bytes have come.
struct Barrier {
  uint64_t state;

  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }
  DEVICE void wait(int parity) {
    asm volatile("{.reg .pred p; retry: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra retry;}"
                 ::"r"(shared_address(this)), "r"(parity) : "memory");
  }
};

DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Stores `value` in block `rank` of the cluster, and counts its bytes on `barrier` there.
DEVICE void send(int rank, float2& to, float2 value, Barrier& barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
               ::"r"(peer_address(&to, rank)), "f"(value.x), "f"(value.y), "r"(peer_address(&barrier, rank)) : "memory");
}

constexpr uint64_t EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;  // L2 cache policies

DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Brings a box into L2.
DEVICE void tma_prefetch(const CUtensorMap& map, int row, int column, uint64_t policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;"
               ::"l"(&map), "r"(column), "r"(row), "l"(policy) : "memory");
}

// Copies a box to shared memory, with zeros outside the tensor, and counts its bytes on `barrier`.
DEVICE void tma_load(void* to, const CUtensorMap& map, int row, int column, Barrier& barrier, uint64_t policy) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(shared_address(to)), "l"(&map), "r"(column), "r"(row), "r"(shared_address(&barrier)), "l"(policy)
               : "memory");
}

// Describes to wgmma a tile of 128-byte rows with the 128-byte swizzle: 1024 bytes for each 8 rows.
DEVICE uint64_t tile_descriptor(const void* tile) {
  return (shared_address(tile) & 0x3FFFF) >> 4 | 1ull << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

// d = a @ b.T (+ d if `add`), for 64 rows of a, 72 rows of b, and 32 columns of both.
DEVICE void wgmma_64x72x32(float (&d)[36], uint64_t a, uint64_t b, int add) {
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
  asm volatile("{.reg .pred p; setp.ne.b32 p, %38, 0; wgmma.mma_async.sync.aligned.m64n72k32.f32.e4m3.e4m3 "
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "
               "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35}, "
               "%36, %37, p, 1, 1;}"
               : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28), FOUR(32)
               : "l"(a), "l"(b), "r"(add));
#undef FOUR
}

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving work on `d` across this point.
DEVICE void pin(float (&d)[36]) {
#pragma unroll
  for (float& value : d) asm volatile("" : "+f"(value)::"memory");
}

DEVICE void wgmma_wait(float (&d)[36]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(d);
}
