"""What a run found: its catalogue, summaries and exports. This reads the store, nothing else."""
