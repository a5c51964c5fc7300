from integration.stages import test_loop as shared


def test_a_triton_kernel_comes_with_its_profile():
    shared.test_a_triton_kernel_comes_with_its_profile("cuda")
