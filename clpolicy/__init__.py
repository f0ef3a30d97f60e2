"""Load the package from the folder `policy` beside this one, under the name `clpolicy`.

The folder is found by its path and never by `import policy`, which may be a module of the user's.
"""

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location

_source = os.path.join(os.path.dirname(os.path.dirname(__file__)), "policy", "__init__.py")
_spec = spec_from_file_location(__name__, _source)
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
