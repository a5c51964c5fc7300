import torch

from ako.instrument.describe import Description
from ako.worker.arguments import leaves


def test_submodules_are_followed_to_any_depth_and_other_cycles_end():
    module = linear = torch.nn.Linear(2, 3)
    for _ in range(10):
        module = torch.nn.Sequential(module)
    linear.parents = [module]
    found = Description({"self": module}, on_gpu=False)
    assert not found.unknown and [leaf.shape for leaf in found.leaves if leaf.dtype] == [[3, 2], [3]]
    assert any(leaf is linear.weight for leaf in leaves(module, "self").values())
