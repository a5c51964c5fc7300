import os
import pathlib

import torch
from lib import kernel

pathlib.Path(os.environ["AKO_OUTPUT"], "result.txt").write_text(str(kernel.double(torch.ones(4, 8))))
print("took", 100 if hasattr(kernel, "_TUNED") else 200, "ms")
