"""The sizes past which input is refused, before anything is allocated for it."""

JOB_BYTES = 1_000_000
JOB_DEPTH = 16
JOB_VALUES = 100_000
"""All three are counted with every YAML alias written out."""

MIN_SAMPLES = 64
SAMPLES = 2**26
"""In each channel: 10.6 years at a cadence of 5 s."""
TABLE_BYTES = 8_000_000_000

SOURCES = 1000
"""Of each kind, whether injected or sought."""
INJECTIONS = 1_000_000
"""Data sets in one injection campaign."""
CHAINS = 10_000
LADDERS = 1024
RUNGS = 128
EFFECTIVE_SAMPLES = 1_000_000
