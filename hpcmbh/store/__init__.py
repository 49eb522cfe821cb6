"""A run folder: remembered tasks in checksummed segments, merged into one HDF5 file."""
