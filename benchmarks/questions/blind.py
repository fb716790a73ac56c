"""A policy that never sees an image, and learns from the words of other images' questions."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

FOLDS = 10


class Choice(NamedTuple):
    """A question with two answers."""

    image: str
    type: str
    text: str
    is_first: bool  # whether the answer is A or Yes


def blind_accuracy(choices: Sequence[Choice]) -> float:
    """Logistic regression, each tenth of the images being answered after training on the others."""
    features, truth = _features(choices), np.array([choice.is_first for choice in choices])
    folds = np.unique([choice.image for choice in choices], return_inverse=True)[1] % FOLDS
    right = 0
    for fold in set(folds):
        weights = _fit(features[folds != fold], truth[folds != fold])
        right += np.sum((features[folds == fold] @ weights > 0) == truth[folds == fold])
    return right / len(choices)


def blind_accuracy_after(training: Sequence[Choice], choices: Sequence[Choice]) -> float:
    """The same policy, trained on another table.

    Within one table the answers are balanced, so what a tenth has too much of, the rest has too little of.
    That pushes `blind_accuracy` below chance, and could hide a real cue.
    """
    features, count = _features([*training, *choices]), len(training)
    weights = _fit(features[:count], np.array([choice.is_first for choice in training]))
    return float(np.mean((features[count:] @ weights > 0) == [choice.is_first for choice in choices]))


def _features(choices: Sequence[Choice]) -> sparse.csr_array:
    """Words, each name by its place, and pairs of the two, which can learn that a fridge is taller."""
    columns: dict[object, int] = {}
    cells = []
    for row, choice in enumerate(choices):
        names = re.findall(r"the (?:\w+ ){1,2}object", choice.text)
        words = sorted(set(re.findall(r"\w+", re.sub("|".join(names) or "$^", "", choice.text).lower())))
        placed = [(place, word) for place, name in enumerate(names) for word in name.split()[1:-1]]
        for feature in ("", *words, *placed, *itertools.product(words, placed)):
            cells.append((row, columns.setdefault((choice.type, feature), len(columns))))
    return sparse.csr_array((np.ones(len(cells)), tuple(np.transpose(cells))))


def _fit(features: sparse.csr_array, truth: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = np.sum(np.logaddexp(0, logits) - truth * logits) + weights @ weights / 2
        return value, features.T @ (special.expit(logits) - truth) + weights

    return optimize.minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
