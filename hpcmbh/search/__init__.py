"""Annealing chains, and the polish of what they find."""
