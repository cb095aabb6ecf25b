"""Conformity scores for MAPIE's `SplitConformalClassifier`."""
