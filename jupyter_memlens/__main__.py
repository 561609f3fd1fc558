"""`python -m jupyter_memlens` is the `memlens` command."""

import sys

from jupyter_memlens._frontends.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
