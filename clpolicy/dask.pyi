from policy.dask import *  # noqa: F403
from policy.dask import __all__ as __all__
