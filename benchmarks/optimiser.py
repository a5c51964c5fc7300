"""ako's optimiser beside Optuna's TPE and random search, replayed on sweeps that `ako tune` made on an H100.

It needs Optuna, and no GPU. TPE sees every result before its next choice, and ako only after each batch of eight.
"""

import argparse
import csv
import math
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import optuna

from ako.worker.tuning.optimiser import Optimiser

BATCH = 8
BUDGETS = (16, 24, 32, 48)


def by_chance(configs: list[dict], times: list[float | None], seed: int) -> Iterator[int]:
    return iter(random.Random(seed).sample(range(len(configs)), len(configs)))


def by_ako(configs: list[dict], times: list[float | None], seed: int) -> Iterator[int]:
    optimiser, known = Optimiser(configs, seed), {}
    while True:
        for index in optimiser.propose(known, BATCH):
            known[index] = times[index]
            yield index


def by_tpe(configs: list[dict], times: list[float | None], seed: int) -> Iterator[int]:
    """Each parameter by its rank. A choice that is ruled out, or was tried, becomes the nearest one that is left."""
    axes = {name: sorted({config[name] for config in configs}) for name in configs[0]}
    left = {index: {name: axes[name].index(c[name]) for name in axes} for index, c in enumerate(configs)}
    ranges = {name: optuna.distributions.IntDistribution(0, len(axis) - 1) for name, axis in axes.items()}
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True, n_startup_trials=BATCH)
    )
    shuffler, worst = random.Random(seed), max(filter(None, times))
    while True:
        asked = study.ask(ranges)
        study.tell(asked, state=optuna.trial.TrialState.FAIL)
        index = min(left, key=lambda i: sum(abs(left[i][n] - asked.params[n]) for n in axes) + shuffler.random())
        value = math.log(times[index] or worst)
        study.add_trial(optuna.trial.create_trial(params=left.pop(index), distributions=ranges, value=value))
        yield index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = range(parser.parse_args().seeds)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(
        f"How much slower than the sweep's best the best so far is, after {BUDGETS} tries; mean of {len(seeds)} seeds"
    )
    for path in sorted(Path(__file__).parent.glob("landscapes/*.csv")):
        rows = list(csv.DictReader(path.read_text().splitlines()))
        times = [float(text) if (text := row.pop("us")) else None for row in rows]
        configs, best = [{name: int(value) for name, value in row.items()} for row in rows], min(filter(None, times))
        for name, search in (("ako", by_ako), ("TPE", by_tpe), ("random", by_chance)):
            runs = [
                [times[i] or math.inf for _, i in zip(range(max(BUDGETS)), search(configs, times, seed), strict=False)]
                for seed in seeds
            ]
            gaps = (fmean(min(run[:budget]) / best - 1 for run in runs) for budget in BUDGETS)
            print(f"{path.stem} ({len(rows)})  {name:7}", *(f"{gap:6.1%}" for gap in gaps), flush=True)


if __name__ == "__main__":
    main()
