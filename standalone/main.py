"""The script that ``clpolicy.spec`` has PyInstaller freeze into the standalone ``clpolicy``."""

import sys

from clpolicy.cli import main
from clpolicy.delivery import STANDALONE

# This value tells `clpolicy.delivery` that the frozen program is our own command, and not someone's
# application. Messages can then advise commands such as `doctor`.
sys.frozen = STANDALONE
sys.exit(main())
