"""Jobs turned into tasks, and the workers that run them. The only layer that imports MPI."""
