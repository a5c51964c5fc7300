"""Denoising steps of diffusers' FLUX transformer, with seeded weights. It knows nothing of ako.

On a GPU it has FLUX's full width, with 4 double and 8 single blocks. Without one it is tiny.
"""

import argparse
import time
from pathlib import Path

import torch
from diffusers import FluxTransformer2DModel

ON_GPU = torch.cuda.is_available()
DOUBLE, SINGLE, HEADS, SIDE, TEXT, STEPS = (4, 8, 24, 64, 512, 28) if ON_GPU else (1, 1, 2, 3, 4, 4)
WARM_UP = 2  # steps that are not timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, nargs="?", help="a folder for the last latents")
parser.add_argument("--compile", action="store_true", help="put the blocks through torch.compile")
parser.add_argument("--trace", help="a file for a trace of one more step, with stacks")
options = parser.parse_args()

torch.manual_seed(0)
with torch.device("cuda" if ON_GPU else "cpu"):
    model = FluxTransformer2DModel(num_layers=DOUBLE, num_single_layers=SINGLE, num_attention_heads=HEADS)
    model = model.bfloat16().eval()
    latents, prompt, pooled = (torch.randn(shape).bfloat16() for shape in ((1, SIDE**2, 64), (1, TEXT, 4096), (1, 768)))
    image_ids = torch.cartesian_prod(torch.zeros(1), *[torch.arange(SIDE).float()] * 2)
    text_ids, timesteps = torch.zeros(TEXT, 3), torch.linspace(1, 1 / STEPS, STEPS)[:, None]
if options.compile:
    model.compile_repeated_blocks(fullgraph=True)


@torch.no_grad()
def denoise(latents: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
    """As in a pipeline, the CPU runs ahead of the GPU, and waits for it only at the end."""
    for timestep in timesteps:
        latents = latents - model(latents, prompt, pooled, timestep, image_ids, text_ids).sample / STEPS
    if ON_GPU:
        torch.cuda.synchronize()
    return latents


latents = denoise(latents, timesteps[:WARM_UP])
start = time.perf_counter()
latents = denoise(latents, timesteps[WARM_UP:])
print(f"denoise: {1e3 * (time.perf_counter() - start) / (STEPS - WARM_UP):.3f} ms")
if options.output:
    torch.save(latents.cpu(), options.output / "latents.pt")
if options.trace:
    with torch.profiler.profile(with_stack=True) as profiler:
        denoise(latents, timesteps[:1])
    profiler.export_chrome_trace(options.trace)
