"""The checks on a run's fit. They read the data, the noise and the catalogue, and nothing else."""
