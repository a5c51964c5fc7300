import random

from ako.common.source import csource

KERNELS = """
constexpr int kSize = 4;
template <typename T> __global__ void __launch_bounds__(256) first(T* x) { if (x) { x[0] = 1; } }
__global__ __launch_bounds__(128, 2) void second(float* x) { x[1] = 2; }
void run(float* x) { first<float><<<dim3(1, 2), min(3, kSize), 0, stream>>>(x); }
"""


def test_a_change_belongs_to_its_kernel_and_comments_and_layout_are_none():
    changes = {("= 1;", "= 7;"): {"first"}, ("x[1] = 2;", ""): {"second"}, ("= 4", "= 8"): {""}}
    generator = random.Random(0)
    for _ in range(50):
        gaps = [" ", "\n", " /* } */ ", " // {\n"]
        spaced = "".join(word + generator.choice(gaps) for word in KERNELS.split())
        assert csource.changed_kernels(KERNELS, spaced) == set()
        (old, new), expected = generator.choice(list(changes.items()))
        assert csource.changed_kernels(spaced, KERNELS.replace(old, new)) == expected


def test_a_launch_without_a_stream_is_noticed():
    assert not csource.uses_default_stream(KERNELS + "// k<<<1, 1>>>()")
    assert all(csource.uses_default_stream(KERNELS.replace(", 0, stream", rest)) for rest in ("", ", 0", ", 0, 0"))
