"""What runs when a loop is killed, or fails to take its round back."""

import sys
from contextlib import suppress
from pathlib import Path

from ako.errors import AkoError
from ako.stages.loop.recovery import after_death

with suppress(AkoError, OSError):  # the next loop meets the same fault, and can tell of it
    after_death(Path(sys.argv[1]))
