"""Classifiers that abstain: an assessor, one base, and one file per rule."""
