"""Find massive black hole binaries in LISA data, and measure them."""
