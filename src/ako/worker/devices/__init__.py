"""The devices that kernels run on, a module for each."""

from typing import Protocol


class Device(Protocol):
    name: str  # torch's name for it
    is_gpu: bool

    def uuid(self) -> str | None:
        """Return the name of its lock, if runs must take turns on it."""

    def model(self) -> str:
        """Return its key in a table of tuned settings."""

    def architecture(self) -> str: ...

    def synchronize(self) -> None:
        """Wait for all queued work. Raises RuntimeError if the device has faulted."""

    def seed(self, seed: int) -> None: ...

    def random_state(self) -> bytes: ...

    def release(self, everything: bool = False) -> None:
        """Give back the memory of finished work, if it is enough for another run to miss it."""

    def is_crowded(self) -> bool:
        """Tell whether other processes hold more of its memory than a desktop or idle servers would."""

    def warm_up(self) -> None:
        """Bring the device to a steady speed."""
