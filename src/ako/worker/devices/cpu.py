"""The CPU."""

import torch


class CpuDevice:
    name, is_gpu = "cpu", False

    def uuid(self) -> None:
        return None

    def model(self) -> str:
        return "cpu"

    def architecture(self) -> str:
        return "cpu"

    def synchronize(self) -> None:
        pass

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def random_state(self) -> bytes:
        return torch.get_rng_state().numpy().tobytes()

    def release(self, everything: bool = False) -> None:
        pass

    def is_crowded(self) -> bool:
        return False

    def warm_up(self) -> None:
        pass
