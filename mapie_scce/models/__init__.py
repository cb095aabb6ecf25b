"""The only code that calls a user's model."""
