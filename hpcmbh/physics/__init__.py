"""Orbits, responses, noise curves and waveforms: pure functions of numbers."""
