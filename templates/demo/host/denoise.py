"""Denoise seeded latents, and write the times in the form of SGLang's perf dump."""

import argparse
import json
import time

import torch

from tinydit.model import TinyDiT

ON_GPU = torch.cuda.is_available()
BATCH, TOKENS, HIDDEN, DEPTH, STEPS = (16, 1024, 1024, 4, 20) if ON_GPU else (1, 8, 64, 1, 2)


def now_ms() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() * 1e3


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--perf-dump-path", required=True)
    path = parser.parse_args().perf_dump_path
    torch.manual_seed(42)
    with torch.device("cuda" if ON_GPU else "cpu"):
        model = TinyDiT(HIDDEN, HIDDEN // 64, DEPTH).to(torch.bfloat16 if ON_GPU else torch.float32)
    like = model.head.weight
    for _ in range(5 if ON_GPU else 0):
        model(like.new_zeros(BATCH, TOKENS, HIDDEN), 1.0).float().mean()

    marks = [now_ms()]
    latents = like.new_empty(BATCH, TOKENS, HIDDEN).normal_()
    marks.append(now_ms())
    for step in range(STEPS):
        latents = latents - model(latents, 1 - step / STEPS) / STEPS
    marks.append(now_ms())
    image = latents.float().mean(-1).cpu()
    marks.append(now_ms())

    assert image.isfinite().all()
    names = ("LatentPreparationStage", "DenoisingStage", "DecodingStage")
    stages = [{"name": name, "duration_ms": marks[index + 1] - marks[index]} for index, name in enumerate(names)]
    with open(path, "w") as file:
        json.dump({"total_duration_ms": marks[-1] - marks[0], "steps": stages}, file)


if __name__ == "__main__":
    main()
