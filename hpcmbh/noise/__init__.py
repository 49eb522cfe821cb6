"""The noise: its power in time and frequency, and the window that keeps it from leaking."""
