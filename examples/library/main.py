"""Run this as it is, and with CLPOLICY_IMAGING_FILE set to the path of site.yaml."""

import numpy as np
from imaging import Filters

filters = Filters()
image = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
np.testing.assert_allclose(filters.invert(image), 1 - image)
print(f"inverted by rule {filters.roles['filters'].rule}")
