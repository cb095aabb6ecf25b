"""The only code that knows table types and dtypes."""
