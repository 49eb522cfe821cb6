"""Moves, tempering and reversible jumps. Knows nothing of LISA, MPI or files."""
