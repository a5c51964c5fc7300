#pragma once
#include <cstdint>

constexpr int kThreads = 256;

template <typename T>
__global__ void silu_and_mul(T* out, const T* x, int64_t count, int64_t hidden) {
  int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (index >= count) return;
  const T* pair = x + index + index / hidden * hidden;
  float gate = pair[0], up = pair[hidden];
  out[index] = gate / (1 + expf(-gate)) * up;
}

template <typename T>
void launch(T* out, const T* x, int64_t rows, int64_t hidden, cudaStream_t stream) {
  int64_t count = rows * hidden;
  silu_and_mul<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(out, x, count, hidden);
}
