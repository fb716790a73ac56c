"""Means with 95% intervals that allow for questions sharing an image, and pass@k."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean of `n` values from `clusters` independent groups, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int
    clusters: int


def estimate_mean(
    values: Sequence[float], clusters: Sequence[Hashable], weights: Sequence[float] | None = None
) -> Estimate:
    """The mean of values in [0, 1].

    The interval is Wilson's, at the sample size that would give the cluster-robust variance, with
    Student's quantile. It stays inside [0, 1] and keeps a width when every value is the same.
    """
    mean, variance, groups = _moments(values, clusters, weights)
    if groups < 2:
        return Estimate(mean, 0.0, 1.0, len(values), groups)
    size = mean * (1 - mean) / variance if variance > 1e-18 else float(groups)
    if set(values) <= {0, 1}:  # a few clusters can agree by luck; hits never tell more than their number
        size = min(size, len(values))
    spread = _quantile(groups) ** 2 / size
    centre = (mean + spread / 2) / (1 + spread)
    half = math.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    low, high = max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))
    return Estimate(mean, low, high, len(values), groups)


def estimate_difference(
    differences: Sequence[float], clusters: Sequence[Hashable], weights: Sequence[float] | None = None
) -> Estimate:
    """The mean of paired differences in [-1, 1], with a cluster-robust Student interval."""
    mean, variance, groups = _moments(differences, clusters, weights)
    if any(differences) and (groups < 2 or variance <= 1e-18):  # no spread to measure is not certainty
        wide = estimate_mean([(1 + difference) / 2 for difference in differences], clusters, weights)
        return Estimate(mean, 2 * wide.low - 1, 2 * wide.high - 1, len(differences), groups)
    half = _quantile(groups) * math.sqrt(variance) if groups > 1 else 1.0
    return Estimate(mean, max(-1.0, mean - half), min(1.0, mean + half), len(differences), groups)


def estimate_metric(values: Sequence[float], clusters: Sequence[Hashable]) -> Estimate | None:
    """The mean of values of any size, with a cluster-robust Student interval. None with a single cluster."""
    if all(0 <= value <= 1 for value in values):
        return estimate_mean(values, clusters)
    mean, variance, groups = _moments(values, clusters, None)
    if groups < 2:
        return None
    half = _quantile(groups) * math.sqrt(variance)
    return Estimate(mean, mean - half, mean + half, len(values), groups)


def pass_at_k(samples: int, passes: int, k: int) -> float:
    """The chance that k of a prompt's samples, drawn without replacement, hold a pass."""
    if not (1 <= k <= samples and 0 <= passes <= samples):
        raise ValueError(
            f"Need 1 <= k <= samples and 0 <= passes <= samples; got {k=}, {samples=}, {passes=}."
        )
    return 1 - math.comb(samples - passes, k) / math.comb(samples, k)


def _moments(
    values: Sequence[float], clusters: Sequence[Hashable], weights: Sequence[float] | None
) -> tuple[float, float, int]:
    """The weighted mean, its cluster-robust variance, and the number of clusters."""
    if not len(values) or len(values) != len(clusters):
        raise ValueError(
            f"Need one cluster for each value; got {len(values)} values, {len(clusters)} clusters."
        )
    numbers: dict[Hashable, int] = {}
    index = [numbers.setdefault(cluster, len(numbers)) for cluster in clusters]
    shares = np.ones(len(values)) if weights is None else np.asarray(weights, dtype=float)
    total = math.fsum(shares)
    mean = math.fsum(shares * values) / total  # exact, so the order in which samples ended cannot show
    residuals = np.bincount(index, shares * (np.asarray(values, dtype=float) - mean)) / total
    groups = len(numbers)
    return mean, math.fsum(residuals**2) * groups / max(groups - 1, 1), groups


def _quantile(groups: int) -> float:
    from scipy.special import stdtrit  # slow to import, and rewards do not need it

    return float(stdtrit(groups - 1, 0.975))
