"""A CUDA GPU, and what timing needs of it: events, L2 flushes, and its copy and GEMM rates."""

import functools
import gc
import time
from collections.abc import Callable

import torch

from ako.common import cuda_driver
from ako.worker.compat.torch import SCALED_MM, gpu_sleep
from ako.worker.faults import Skipped

_HEAD_START_CYCLES = 150_000
_STEADY = 0.01
_MAX_IDLE_BYTES = 4 << 30
_CONTEXT_BYTES = 2 << 30  # of this worker, and of the one that waits for the next run
_LONGEST_WARM_UP = 1.0


class CudaDevice:
    name, is_gpu = "cuda", True

    def uuid(self) -> str:
        return cuda_driver.device_uuid(torch.cuda.current_device())

    def model(self) -> str:
        return str(torch.cuda.get_device_properties(torch.cuda.current_device()).name)

    def architecture(self) -> str:
        return "sm_{}{}".format(*torch.cuda.get_device_capability())

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed(seed)

    def random_state(self) -> bytes:
        return torch.cat([torch.get_rng_state(), torch.cuda.get_rng_state()]).numpy().tobytes()

    def release(self, everything: bool = False) -> None:
        if everything or torch.cuda.memory_allocated() > _MAX_IDLE_BYTES:  # it is slow once a large host is imported
            gc.collect()
        if everything or torch.cuda.memory_reserved() > _MAX_IDLE_BYTES:
            torch.cuda.empty_cache()

    def is_crowded(self) -> bool:
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved() > total / 8 + _CONTEXT_BYTES

    def warm_up(self) -> None:
        """Spin until the clock has stopped rising. A GPU that was idle reads up to a quarter slow."""

        def spin() -> None:
            gpu_sleep(3_000_000)
            flush_l2()

        deadline, readings = time.perf_counter() + _LONGEST_WARM_UP, list[float]()
        while time.perf_counter() < deadline:
            readings.append(timed(spin)())
            if len(readings) >= 3 and max(readings[-3:]) <= min(readings[-3:]) * (1 + _STEADY):
                break


def cache_bytes() -> int:
    return int(torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size)


@functools.cache
def _l2_flush_buffer() -> torch.Tensor:
    return torch.zeros(3 * cache_bytes() // 4, dtype=torch.float32, device="cuda")


def flush_l2() -> torch.Tensor:
    return _l2_flush_buffer().sum()


def timed(enqueue: Callable[[], object]) -> Callable[[], float]:
    """Enqueue work between two events. The function that is returned waits for it and gives its microseconds."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    gpu_sleep(_HEAD_START_CYCLES)  # so that the GPU does not wait for the CPU between the events
    start.record()
    enqueue()
    end.record()

    def microseconds() -> float:
        end.synchronize()
        return max(float(start.elapsed_time(end)) * 1e3, 1e-3)

    return microseconds


@functools.cache
def matmul_tflops(dtype: torch.dtype) -> float | None:
    """Measure the rate of a large GEMM by PyTorch, where it has one for the type."""
    size = 4096
    try:
        left, right = torch.randn(2, size, size, device="cuda").to(dtype)
        one = torch.ones((), device="cuda")
        scaled = functools.partial(SCALED_MM.get(), scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
        product = scaled if dtype.itemsize == 1 else torch.mm
        readings = [timed(lambda: [product(left, right.T) for _ in range(2)])() for _ in range(4)]
    except (RuntimeError, ValueError, Skipped):
        return None
    return 4 * size**3 / min(readings) / 1e6


@functools.cache
def copy_gbps() -> float:
    """Measure the bytes read and written in a second, by a copy far larger than the cache."""
    size = min(1 << 29, torch.cuda.mem_get_info()[0] // 8)
    source, target = torch.empty(2, size, dtype=torch.uint8, device="cuda")
    readings = [timed(lambda: [target.copy_(source) for _ in range(2)]) for _ in range(3)]
    return 4 * size / min(reading() for reading in readings) / 1e3
