"""Simulated data: the noise, the sources and the Galaxy that a job describes."""
