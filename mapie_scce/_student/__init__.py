"""The imitation of the model: probing, training, its margins and effects."""
