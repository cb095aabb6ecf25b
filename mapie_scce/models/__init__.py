"""The one door to a user's model."""
