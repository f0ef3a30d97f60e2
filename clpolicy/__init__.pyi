from policy import *  # noqa: F403
from policy import __all__ as __all__
