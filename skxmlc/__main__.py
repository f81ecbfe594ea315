"""Run the command line as ``python -m skxmlc``."""

import sys

from skxmlc.cli import main

if __name__ == "__main__":
    sys.exit(main())
