"""Words as features, and as changes."""
