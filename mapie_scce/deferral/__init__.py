"""Hand a row to another model, or to a person."""
