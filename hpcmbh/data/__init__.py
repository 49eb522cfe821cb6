"""Reading, writing and simulating data streams."""
