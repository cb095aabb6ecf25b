"""The templates, style and script of our pages."""
