"""Curves, the rejection-region plot and the audit page."""

from .._saving._saved import publish
from ._audit import audit_report
from ._region import RejectionRegionDisplay
from ._risk_coverage import RiskCoverageDisplay

__all__ = ["RejectionRegionDisplay", "RiskCoverageDisplay", "audit_report"]

publish(__name__)
