"""The reasons for decisions, with their wording, figure and page."""
