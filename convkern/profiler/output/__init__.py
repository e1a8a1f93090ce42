"""A list of results as a table, as JSON, as CSV and as a page."""
