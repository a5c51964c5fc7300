#include <cudaTypedefs.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include "kernel.cuh"

using tvm::ffi::TensorView;

static void check(cudaError_t status) { TVM_FFI_ICHECK(status == cudaSuccess) << cudaGetErrorString(status); }

// Describes a matrix of bytes to TMA, in tiles of `rows` by kDepth.
static CUtensorMap tiles(TensorView matrix, uint32_t rows) {
  static const auto encode = [] {
    void* function;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const uint64_t stride = matrix.size(1), sizes[] = {stride, uint64_t(matrix.size(0))};
  const uint32_t tile[] = {kDepth, rows}, steps[] = {1, 1};
  CUtensorMap map;
  CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, matrix.data_ptr(), sizes, &stride, tile, steps,
                           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  TVM_FFI_ICHECK(status == CUDA_SUCCESS) << "TMA cannot read this matrix";
  return map;
}

static void run(TensorView out, TensorView a, TensorView b, TensorView a_scales, TensorView b_scales,
                tvm::ffi::Optional<TensorView> bias) {
  const int m = out.size(0), n = out.size(1), k = a.size(1);
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(a.device().device_type, a.device().device_id));
  check(cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  const dim3 grid(divide_up(m, kRows * kCluster) * kCluster, divide_up(n, kColumns));
  gemm<<<grid, kThreads, sizeof(Shared), stream>>>(
      tiles(a, kRows), tiles(b, kColumns), static_cast<float*>(a_scales.data_ptr()),
      static_cast<float*>(b_scales.data_ptr()),
      static_cast<__nv_bfloat16*>(bias.has_value() ? bias.value().data_ptr() : nullptr),
      static_cast<__nv_bfloat16*>(out.data_ptr()), m, n, k);
  check(cudaGetLastError());
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(fp8_gemm, run);
