"""Chooses the configurations to try next, by a Gaussian process over the logarithm of their times."""

import math
import random
from collections.abc import Callable, Sequence

import numpy as np

from ako.common.records.tuning import Config

_MOST_CANDIDATES = 100_000
_MOST_SCORED = 4000
_MOST_FITTED = 400
_NOISE = 0.02
_WIDTHS = (0.1, 0.3, 1.0, 3.0, 10.0)


def candidates(axes: Sequence[Sequence[Config]], allowed: Callable[[Config], bool]) -> list[Config]:
    """List every allowed combination of the axes. A vast space gives the same sample each time.

    `allowed` is asked after each axis, so that what it rules out early does not make the space vast.
    """
    configs, chooser = [Config()], random.Random(0)
    for axis in axes:
        count = len(configs) * len(axis)
        chosen = range(count) if count <= _MOST_CANDIDATES else chooser.sample(range(count), _MOST_CANDIDATES)
        configs = list(filter(allowed, (configs[index // len(axis)] | axis[index % len(axis)] for index in chosen)))
    return list({tuple(config.values()): config for config in configs}.values())


def _coordinates(configs: Sequence[Config]) -> np.ndarray:
    """Encode configurations as points: numbers by their rank from 0 to 1, and strings one-hot."""
    columns: list[list[float]] = [[0.0] * len(configs)]
    for name in configs[0]:
        values = [config[name] for config in configs]
        kinds = list(dict.fromkeys(values))
        if len(kinds) > 1 and all(isinstance(kind, int | float) for kind in kinds):
            rank = {kind: index / (len(kinds) - 1) for index, kind in enumerate(sorted(kinds))}
            columns.append([rank[value] for value in values])
        else:
            columns += [[float(value == kind) for value in values] for kind in kinds[1:]]
    return np.array(columns[1:] or columns).T


def _covariance(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    first, second = first * np.sqrt(weights), second * np.sqrt(weights)
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    distance = np.sqrt(3 * np.maximum(squares, 0))
    return np.asarray((1 + distance) * np.exp(-distance))  # Matérn 3/2: times have cliffs


def neg_log_likelihood(points: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    factor = np.linalg.cholesky(_covariance(points, points, weights) + _NOISE * np.eye(len(points)))
    spread = float((np.linalg.solve(factor, scores) ** 2).mean())
    return len(points) / 2 * math.log(spread + 1e-12) + float(np.log(factor.diagonal()).sum())


class Optimiser:
    def __init__(self, configs: Sequence[Config], seed: int) -> None:
        self._points, self._random = _coordinates(configs), np.random.default_rng(seed)
        self._weights = np.ones(self._points.shape[1])

    def _fit(self, points: np.ndarray, scores: np.ndarray) -> None:
        """Fit each parameter's length scale in turn, by maximum likelihood."""
        for axis in range(len(self._weights)):
            trials = [np.where(np.arange(len(self._weights)) == axis, width, self._weights) for width in _WIDTHS]
            self._weights = min(
                trials, key=lambda w: neg_log_likelihood(points, scores, w) + (np.log(w) ** 2).sum() / 4
            )

    def _scores(self, times: dict[int, float | None]) -> tuple[list[int], np.ndarray]:
        """Turn times into scores.

        Failures count as slow, and the slow ones as alike: only the fast end needs to be told apart.
        """
        known = sorted(times, key=lambda index: times[index] or math.inf)
        if len(known) > _MOST_FITTED:
            rest = self._random.choice(known[_MOST_FITTED // 2 :], _MOST_FITTED // 2, replace=False)
            known = known[: _MOST_FITTED // 2] + rest.tolist()
        logs = np.log([times[index] or math.inf for index in known])
        scores = np.log(np.minimum(logs, logs[np.isfinite(logs)].max()) - logs.min() + 0.1)
        return known, (scores - scores.mean()) / (scores.std() + 1e-9)

    def propose(self, times: dict[int, float | None], count: int) -> list[int]:
        """Return the indices to try next, given the times so far. A configuration that failed has None."""
        left = self._random.permutation([index for index in range(len(self._points)) if index not in times])
        if sum(time is not None for time in times.values()) < 4 or len(left) <= count:
            return [int(index) for index in left[:count]]
        known, scores = self._scores(times)
        points = self._points[known]
        sample = self._random.permutation(len(known))[:100]
        self._fit(points[sample], scores[sample])
        nearest = np.argsort(-_covariance(self._points[left], points[:4], self._weights).max(1), kind="stable")
        left = np.unique(np.concatenate([left[:_MOST_SCORED], left[nearest[: _MOST_SCORED // 4]]]))
        options = self._points[left]
        factor = np.linalg.cholesky(_covariance(points, points, self._weights) + _NOISE * np.eye(len(points)))
        basis = np.linalg.solve(factor, _covariance(points, options, self._weights))
        mean, variance = basis.T @ np.linalg.solve(factor, scores), 1 - (basis**2).sum(0)
        chosen: list[int] = []
        for _ in range(min(count, len(left))):
            lcb = mean - np.sqrt(np.maximum(variance, 0))
            lcb[chosen] = math.inf
            chosen.append(pick := int(lcb.argmin()))
            # Trying it will tell about its neighbours too, so the rest of the batch looks elsewhere.
            told = _covariance(options[[pick]], options, self._weights)[0] - basis[:, pick] @ basis
            told /= math.sqrt(max(variance[pick], 0) + _NOISE)
            basis, variance = np.vstack([basis, told]), variance - told**2
        return [int(left[pick]) for pick in chosen]
