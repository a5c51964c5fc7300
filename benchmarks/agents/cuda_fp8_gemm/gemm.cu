// out = (a @ b.T) * a_scales[:, None] * b_scales + bias, for FP8 a (m, k) and b (n, k), on Hopper.
//
// With a few hundred rows, the time goes into streaming b from DRAM, so every SM should take part and read b once.
// A cluster of two blocks computes a 192 x 72 tile, each block over half of k. In a block, one warp loads tiles with
// TMA and three warpgroups multiply 64 rows each. At the end the blocks swap half of their sums through shared
// memory, and each finishes half of the rows.
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include "hopper.cuh"

namespace {

constexpr int BM = 192, BN = 72, BK = 128;
constexpr int STAGES = 6;
constexpr int MATH_WARPS = BM / 16, TILE_WARP = MATH_WARPS, SCALE_THREADS = 96;  // in this order
constexpr int THREADS = (MATH_WARPS + 1) * 32 + SCALE_THREADS;
constexpr int GROUPS = BN / 8;  // of 8 columns

// A thread's share of its warp's 16 x BN sums. Of each group it has a pair of columns in row lane / 4, then the same
// pair 8 rows below.
using Fragment = float[GROUPS * 4];

struct Stage {
  uint8_t a[BM][BK], b[BN][BK];
};

struct Shared {
  Stage stages[STAGES];
  float2 inbox[MATH_WARPS][GROUPS][32];  // the other block's sums
  float a_scales[BM], b_scales[BN], bias[BN];
  Barrier full[STAGES], empty[STAGES], received[MATH_WARPS], scales_ready;
};

struct Problem {
  CUtensorMap a, b;
  const float *a_scales, *b_scales;
  const __nv_bfloat16* bias;  // or null
  __nv_bfloat16* out;
  int m, n;
  int steps;  // of BK, for each block; any past k load zeros
};

DEVICE int cluster_rank() { return blockIdx.x % 2; }
DEVICE int first_row() { return blockIdx.y * BM; }
DEVICE int first_column() { return blockIdx.x / 2 * BN; }

DEVICE void load_tiles(const Problem& p, Shared& s) {
  const int first_k = cluster_rank() * p.steps * BK;
  // Safe while the previous kernel runs: L2 sees its writes.
  for (int step = 0; step < min(p.steps, 2); ++step) tma_prefetch(p.b, first_column(), first_k + step * BK, EVICT_FIRST);
  wait_for_previous_kernel();
  for (int step = 0; step < p.steps; ++step) {
    const int slot = step % STAGES, k = first_k + step * BK;
    if (step >= STAGES) s.empty[slot].wait((step / STAGES - 1) % 2);
    s.full[slot].arrive_expecting(sizeof(Stage));
    tma_load(s.stages[slot].b, p.b, first_column(), k, s.full[slot], EVICT_FIRST);
    tma_load(s.stages[slot].a, p.a, first_row(), k, s.full[slot], EVICT_NORMAL);
  }
  let_next_kernel_start();
}

DEVICE void load_scales(const Problem& p, Shared& s, int thread) {
  wait_for_previous_kernel();
  for (int i = thread; i < BM; i += SCALE_THREADS) s.a_scales[i] = p.a_scales[min(first_row() + i, p.m - 1)];
  for (int i = thread; i < BN; i += SCALE_THREADS) {
    const int column = min(first_column() + i, p.n - 1);
    s.b_scales[i] = p.b_scales[column];
    s.bias[i] = p.bias ? __bfloat162float(p.bias[column]) : 0.f;
  }
  s.scales_ready.arrive();
}

DEVICE void add(Fragment& sum, const Fragment& partial) {
#pragma unroll
  for (int i = 0; i < GROUPS * 4; ++i) sum[i] += partial[i];
  pin(sum);
}

// Tensor cores accumulate FP8 products with few bits. Like cuBLAS without fast accumulation, this lets them sum only
// BK products, and adds those partial sums in FP32.
DEVICE void multiply(const Problem& p, Shared& s, int warp, int lane, Fragment& sum) {
  const uint64_t a = tile_descriptor(s.stages[0].a[warp / 4 * 64]), b = tile_descriptor(s.stages[0].b);
  Fragment partial;
  for (int round = 0; round * STAGES < p.steps; ++round) {
#pragma unroll
    for (int slot = 0; slot < STAGES; ++slot) {
      const int step = round * STAGES + slot;
      if (step == p.steps) break;
      s.full[slot].wait(round % 2);
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < BK; k += 32) {
        const int offset = (slot * sizeof(Stage) + k) / 16;  // descriptors count in 16 bytes
        wgmma_64x72x32(partial, a + offset, b + offset, k > 0);
      }
      wgmma_commit();
      wgmma_wait(partial);
      if (lane == 0) s.empty[slot].arrive();
      add(sum, partial);
    }
  }
}

// Block 0 finishes the upper 8 of each warp's rows, and block 1 the lower 8.
DEVICE void reduce_and_store(const Problem& p, Shared& s, int warp, int lane, const Fragment& sum) {
  const int rank = cluster_rank();
  float2 kept[GROUPS];
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
    const float2 upper = {sum[4 * g], sum[4 * g + 1]}, lower = {sum[4 * g + 2], sum[4 * g + 3]};
    send(1 - rank, s.inbox[warp][g][lane], rank ? upper : lower, s.received[warp]);
    kept[g] = rank ? lower : upper;
  }

  const int top = warp * 16 + rank * 8;
  s.scales_ready.wait(0);
  const float a_scale = s.a_scales[top + lane / 4];
  s.received[warp].wait(0);
  __nv_bfloat162 pairs[GROUPS];
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
    const int column = g * 8 + lane % 4 * 2;
    const float2 other = s.inbox[warp][g][lane];
    pairs[g] = __floats2bfloat162_rn((kept[g].x + other.x) * a_scale * s.b_scales[column] + s.bias[column],
                                     (kept[g].y + other.y) * a_scale * s.b_scales[column + 1] + s.bias[column + 1]);
  }

  // Put the 8 rows in order in the spent inbox, to store them 16 bytes at a time.
  auto* rows = reinterpret_cast<__nv_bfloat162*>(s.inbox[warp]);
  __syncwarp();
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) rows[(lane / 4 * GROUPS + g) * 4 + lane % 4] = pairs[g];
  __syncwarp();
#pragma unroll
  for (int first = 0; first < 8 * GROUPS; first += 32) {
    const int i = first + lane, row = first_row() + top + i / GROUPS, column = first_column() + i % GROUPS * 8;
    if (i < 8 * GROUPS && row < p.m && column < p.n)
      *reinterpret_cast<uint4*>(p.out + int64_t(row) * p.n + column) = reinterpret_cast<uint4*>(rows)[i];
  }
}

__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(THREADS, 1)
    fp8_gemm_kernel(const __grid_constant__ Problem p) {
  extern __shared__ __align__(1024) uint8_t memory[];
  Shared& s = *reinterpret_cast<Shared*>(memory);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;

  if (warp == TILE_WARP && elect_one()) {
    prefetch_map(p.b);
    prefetch_map(p.a);
  }
  if (warp == 0) {
    if (lane < STAGES) {
      s.full[lane].init(1);
      s.empty[lane].init(MATH_WARPS);
    }
    if (lane < MATH_WARPS) {
      s.received[lane].init(1);
      s.received[lane].arrive_expecting(sizeof(s.inbox[0]));
    }
    if (lane == 0) s.scales_ready.init(SCALE_THREADS);
    publish_barriers();
  }
  __syncthreads();
  cluster_arrive();

  if (warp < MATH_WARPS) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 152;");  // takes the registers that the loading warps give up
    Fragment sum = {};
    multiply(p, s, warp, lane, sum);
    cluster_wait();  // the other block's barriers are ready
    reduce_and_store(p, s, warp, lane, sum);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    if (warp == TILE_WARP && elect_one()) load_tiles(p, s);
    if (warp > TILE_WARP) load_scales(p, s, THREADS - 1 - threadIdx.x);
    __syncwarp();
    cluster_wait();
  }
}

using tvm::ffi::Optional;
using tvm::ffi::TensorView;

void check(cudaError_t error) { TVM_FFI_ICHECK(error == cudaSuccess) << cudaGetErrorString(error); }

int ceil_div(int x, int y) { return (x + y - 1) / y; }

// Describes a dense FP8 matrix to TMA, in swizzled boxes of `box_rows` x BK.
CUtensorMap tensor_map(TensorView matrix, uint32_t box_rows) {
  static const auto encode = [] {
    void* function;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const uint64_t sizes[] = {uint64_t(matrix.size(1)), uint64_t(matrix.size(0))}, pitch = sizes[0];
  const uint32_t box[] = {BK, box_rows}, strides[] = {1, 1};
  CUtensorMap map;
  const CUresult result = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, matrix.data_ptr(), sizes, &pitch, box, strides,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  TVM_FFI_ICHECK(result == CUDA_SUCCESS) << "cuTensorMapEncodeTiled returned " << int(result);
  return map;
}

void launch(TensorView a, TensorView b, TensorView a_scales, TensorView b_scales, Optional<TensorView> bias,
            TensorView out) {
  check(cudaFuncSetAttribute(fp8_gemm_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  const Problem problem = {
      .a = tensor_map(a, BM),
      .b = tensor_map(b, BN),
      .a_scales = static_cast<const float*>(a_scales.data_ptr()),
      .b_scales = static_cast<const float*>(b_scales.data_ptr()),
      .bias = bias.has_value() ? static_cast<const __nv_bfloat16*>(bias.value().data_ptr()) : nullptr,
      .out = static_cast<__nv_bfloat16*>(out.data_ptr()),
      .m = int(a.size(0)),
      .n = int(b.size(0)),
      .steps = 2 * ceil_div(a.size(1), 4 * BK),
  };
  cudaLaunchAttribute start_early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  start_early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {
      .gridDim = dim3(2 * ceil_div(problem.n, BN), ceil_div(problem.m, BM)),
      .blockDim = dim3(THREADS),
      .dynamicSmemBytes = sizeof(Shared),
      .stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, a.device().device_id)),
      .attrs = &start_early,
      .numAttrs = 1,
  };
  check(cudaLaunchKernelEx(&config, fp8_gemm_kernel, problem));
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(launch, launch);
