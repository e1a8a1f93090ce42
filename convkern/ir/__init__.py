"""Frozen descriptions: of what is to be computed, and of the launches that compute it."""
