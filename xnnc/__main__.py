"""`python -m xnnc`."""

import sys

from xnnc.cli.main import main

sys.exit(main())
