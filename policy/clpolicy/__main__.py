"""Run the ``clpolicy`` command as ``python -m clpolicy``."""

import sys

from .cli import main

sys.exit(main())
