#pragma once
#include <cstdint>

constexpr int kThreads = 256;

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T values[kWidth];
};

// Each thread moves whole packs, 16 bytes where the sizes and the address allow. `count` and `hidden` are in packs.
template <typename T, int kWidth>
__global__ void silu_and_mul(Pack<T, kWidth>* out, const Pack<T, kWidth>* x, int64_t count, int64_t hidden) {
  int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (index >= count) return;
  const Pack<T, kWidth>* pair = x + index + index / hidden * hidden;
  Pack<T, kWidth> gates = pair[0], ups = pair[hidden];
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    float gate = gates.values[lane], up = ups.values[lane];
    gates.values[lane] = __fdividef(gate, 1 + __expf(-gate)) * up;
  }
  out[index] = gates;
}

template <typename T, int kWidth>
void launch_packs(T* out, const T* x, int64_t rows, int64_t hidden, cudaStream_t stream) {
  int64_t count = rows * hidden / kWidth;
  silu_and_mul<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(
      reinterpret_cast<Pack<T, kWidth>*>(out), reinterpret_cast<const Pack<T, kWidth>*>(x), count, hidden / kWidth);
}

template <typename T>
void launch(T* out, const T* x, int64_t rows, int64_t hidden, cudaStream_t stream) {
  bool packed = hidden % 8 == 0 && reinterpret_cast<uintptr_t>(x) % 16 == 0;
  (packed ? launch_packs<T, 8> : launch_packs<T, 1>)(out, x, rows, hidden, stream);
}
