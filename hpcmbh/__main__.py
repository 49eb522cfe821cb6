"""``python -m hpcmbh``."""

import sys

from hpcmbh.cli import main

if __name__ == "__main__":
    sys.exit(main())
