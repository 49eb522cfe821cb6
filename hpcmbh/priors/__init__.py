"""Priors, and the coordinates in which chains move through them."""
