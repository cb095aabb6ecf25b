"""The one judge of promises. It works on plain counts, and words nothing."""
