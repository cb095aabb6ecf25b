"""Remember a model's answers, so that it is not asked the same thing twice."""

from collections.abc import Callable

import numpy as np
import pandas as pd


class Memory:
    """Answers by 64-bit key."""

    def __init__(self, keys: np.ndarray, answers: np.ndarray) -> None:
        first = ~pd.Index(keys).duplicated()
        self.keys, self.answers = keys[first], answers[first]

    def recall(
        self, keys: np.ndarray, ask: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return each key's answer. `ask` gets the positions of those that are new."""
        n_known = len(self.keys)
        index, distinct = pd.factorize(np.concatenate([self.keys, keys]))
        index = index[n_known:]
        if len(distinct) > n_known:
            # Keys are numbered as they first appear, so a new one raises the maximum.
            highest = np.maximum.accumulate(np.append(n_known - 1, index))
            answers = ask(np.flatnonzero(np.diff(highest)))
            self.keys, self.answers = distinct, np.concatenate([self.answers, answers])
        return self.answers[index]
