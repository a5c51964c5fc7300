// With few rows, the time is that of reading b from DRAM. So one thread keeps many tiles in flight, and three
// warpgroups take them in turn: while one adds up its products, the others keep the tensor cores busy.
#pragma once
#include <cuda_bf16.h>

#include "hopper.cuh"

constexpr int kStages = 9;
constexpr int kCluster = 3;  // blocks that read the same columns of b start together, and so find them in L2
constexpr int kRows = 64, kColumns = 128;
constexpr int kDepth = 128;  // the FP8 tensor cores keep few bits of a sum, so they get no more products at once
constexpr int kGroups = 3, kConsumers = 128 * kGroups, kThreads = kConsumers + 128;
static_assert(kStages % kGroups == 0, "a stage belongs to one warpgroup, which sees each phase of its barrier");

__host__ __device__ constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

struct Stage {
  uint8_t a[kRows][kDepth], b[kColumns][kDepth];
};

struct Shared {
  union {
    Stage stages[kStages];
    // By warpgroup, eight columns and thread: two columns of a row, and of the eighth row below. Padded for the banks.
    float4 totals[kGroups][kColumns / 8][128 + 1];
  };
  float row_scales[kRows], column_scales[kColumns], bias[kColumns];
  Barrier full[kStages], empty[kStages];
};

__device__ inline void sync_consumers() { asm volatile("bar.sync 1, %0;" ::"n"(kConsumers) : "memory"); }

// Adds the warpgroups' totals and scales them. A thread gathers what four threads held, for 16-byte stores.
__device__ inline void store(const Shared& shared, __nv_bfloat16* out, int rows, int columns, int64_t stride) {
  auto scaled = [&](float total, int row, int column) {
    return total * (shared.row_scales[row] * shared.column_scales[column]) + shared.bias[column];
  };
  for (int item = threadIdx.x; item < kRows / 2 * kColumns / 8; item += kConsumers) {
    const int eight = item % (kColumns / 8), quad = item / (kColumns / 8), row = quad / 8 * 16 + quad % 8;
    alignas(16) __nv_bfloat162 upper[4], lower[4];
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      float4 sum = {};
      for (const auto& totals : shared.totals) {
        const float4 part = totals[eight][4 * quad + pair];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      const int column = 8 * eight + 2 * pair;
      upper[pair] = __floats2bfloat162_rn(scaled(sum.x, row, column), scaled(sum.y, row, column + 1));
      lower[pair] = __floats2bfloat162_rn(scaled(sum.z, row + 8, column), scaled(sum.w, row + 8, column + 1));
    }
    if (8 * eight >= columns) continue;
    if (row < rows) reinterpret_cast<uint4*>(out + row * stride)[eight] = *reinterpret_cast<uint4*>(upper);
    if (row + 8 < rows) reinterpret_cast<uint4*>(out + (row + 8) * stride)[eight] = *reinterpret_cast<uint4*>(lower);
  }
}

__global__ __cluster_dims__(kCluster) __launch_bounds__(kThreads, 1) void gemm(
    const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, const float* a_scales,
    const float* b_scales, const __nv_bfloat16* bias, __nv_bfloat16* out, int m, int n, int k) {
  extern __shared__ __align__(1024) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int row = blockIdx.x * kRows, column = blockIdx.y * kColumns, steps = divide_up(k, kDepth);
  const int group = threadIdx.x / 128, thread = threadIdx.x % 128;
  if (row >= m) return;
  if (threadIdx.x == kConsumers) {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&a), "l"(&b));
    for (int slot = 0; slot < kStages; ++slot) {
      shared.full[slot].init(1);
      shared.empty[slot].init(4);  // one arrival for each warp
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();

  if (group == kGroups) {  // the producer, which hands its registers to the others
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    for (int step = 0; step < steps && thread == 0; ++step) {
      const int slot = step % kStages;
      shared.empty[slot].wait(step / kStages - 1);
      shared.full[slot].arrive_expecting(sizeof(Stage));
      load_tile(shared.stages[slot].b, b, column, step * kDepth, shared.full[slot], evict_first());
      load_tile(shared.stages[slot].a, a, row, step * kDepth, shared.full[slot], evict_normal());
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    // The scales are cold, so they are fetched now, while the first tiles are on their way too.
    if (group == 0) shared.column_scales[thread] = column + thread < n ? b_scales[column + thread] : 0;
    if (group == 1) shared.bias[thread] = bias && column + thread < n ? float(bias[column + thread]) : 0;
    if (group == 2 && thread < kRows) shared.row_scales[thread] = row + thread < m ? a_scales[row + thread] : 0;

    float totals[64] = {}, sums[64] = {};
    for (int step = group; step < steps; step += kGroups) {
      const int slot = step % kStages;
      shared.full[slot].wait(step / kStages);
      multiply(sums, shared.stages[slot].a, shared.stages[slot].b);
      if (thread % 32 == 0) shared.empty[slot].arrive();
#pragma unroll
      for (int i = 0; i < 64; ++i) totals[i] += sums[i];
    }

    sync_consumers();  // the totals take the stages' memory
#pragma unroll
    for (int i = 0; i < 64; i += 4) {
      shared.totals[group][i / 4][thread] = {totals[i], totals[i + 1], totals[i + 2], totals[i + 3]};
    }
    sync_consumers();
    store(shared, out + int64_t(row) * n + column, m - row, n - column, n);
  }
}
