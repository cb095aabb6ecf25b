"""What is learned of a model from its labels: legal rows, a student, and its errors."""
