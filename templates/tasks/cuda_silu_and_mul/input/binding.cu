#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include "kernel.cuh"

template <typename T>
static void dispatch(tvm::ffi::TensorView out, tvm::ffi::TensorView x) {
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(x.device().device_type, x.device().device_id));
  launch(static_cast<T*>(out.data_ptr()), static_cast<const T*>(x.data_ptr()), out.size(0), out.size(1), stream);
  cudaError_t status = cudaGetLastError();
  TVM_FFI_ICHECK(status == cudaSuccess) << cudaGetErrorString(status);
}

static void run(tvm::ffi::TensorView out, tvm::ffi::TensorView x) {
  x.dtype().code == kDLBfloat ? dispatch<__nv_bfloat16>(out, x) : dispatch<__half>(out, x);
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(silu_and_mul, run);
