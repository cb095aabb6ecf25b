"""Watch a deployed classifier."""
