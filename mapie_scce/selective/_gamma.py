"""The Gamma rule."""

from .._calibration import Assessment, Cutoff, gamma_cutoff
from ._coverage import CoverageRule


class GammaSelectiveClassifier(CoverageRule):
    """Take the threshold from a Gamma distribution fitted to the calibration scores.

    There is no guarantee, and a warning says when the fit misses the coverage. The
    parameters and attributes are those of `PercentileSelectiveClassifier`.
    """

    def _cutoff(self, rows: Assessment) -> Cutoff:
        return gamma_cutoff(rows.ranks, self._ambiguity_coverage)
