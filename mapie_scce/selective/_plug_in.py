"""The probability baseline."""

from typing import Any

from ..confidence import SoftmaxResponse
from ._percentile import PercentileSelectiveClassifier


class PlugInRule(PercentileSelectiveClassifier):
    """The percentile rule on the model's largest class probability.

    The parameters and attributes are those of `PercentileSelectiveClassifier`, without
    `confidence`. With `cv` it is the method known as SCRoss.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        coverage: float = 0.9,
        calibration_size: float = 0.25,
        break_ties: bool = False,
        cv: Any = None,
        by: Any = None,
        novelty: Any = None,
        novelty_rate: float = 0.01,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        explainer: Any = None,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.calibration_size = calibration_size
        self.break_ties = break_ties
        self.cv = cv
        self.by = by
        self.novelty = novelty
        self.novelty_rate = novelty_rate
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer

    @property
    def _confidence(self) -> SoftmaxResponse:
        return SoftmaxResponse()
