"""Distances between rows and their counterfactuals.

Choose one by name, through the `metric` of `CounterfactualDistance`.
"""
