"""From rows to confidence."""
