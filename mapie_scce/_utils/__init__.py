"""Seeds, checks, warnings and other small tools."""
