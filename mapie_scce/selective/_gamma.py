"""The Gamma rule."""

from .._ranks import gamma_cutoff
from ..confidence._base import Evidence
from ._coverage import CoverageRule
from ._cutoffs import ranks_of


class GammaSelectiveClassifier(CoverageRule):
    """Take the threshold from a Gamma distribution fitted to the calibration scores.

    There is no guarantee, and a warning says when the fit misses the coverage. The
    parameters and attributes are those of `PercentileSelectiveClassifier`.
    """

    def _cutoff(self, calibration: Evidence) -> complex:
        return gamma_cutoff(ranks_of(calibration), self._ambiguity_coverage)
