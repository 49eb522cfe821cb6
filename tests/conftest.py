"""What happens once, before the test processes start."""

# corner imports ArviZ, whose first import of each day writes a file. Two at once would collide.
import corner  # noqa: F401
