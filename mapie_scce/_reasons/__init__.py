"""Find the change and the factors to show for a row."""
