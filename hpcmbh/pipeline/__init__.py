"""The science of a run: what to compute, and in which order. It knows nothing of MPI."""
