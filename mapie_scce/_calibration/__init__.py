"""Arrays only: ranks, cutoffs, groups, p-values and bounds."""
