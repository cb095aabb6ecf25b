"""The saved format, and all that is known of earlier ones."""
