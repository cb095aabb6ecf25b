"""A model, its labelled reference rows, and the changes that a search may make."""
