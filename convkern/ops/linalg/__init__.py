"""Factorisations of batches of small matrices."""
