"""Use double precision only on a device where a kernel has shown that it works."""

from pathlib import Path

import numpy as np

from clpolicy import bind_roles

compute = bind_roles(Path(__file__).with_name("policy.yaml"))["compute"]
real = {"double": np.float64, "float": np.float32}[compute.settings["real"]]

values, total = compute.take(np.full(1000, 0.1, real)), compute.take(np.zeros(1, real))
compute.kernel("sum")(compute.queue, (1,), None, values.data, np.int32(1000), total.data)
np.testing.assert_allclose(total.get(), 100, rtol=1000 * np.finfo(real).eps)
print(f"{compute.facts.name} sums in {compute.settings['real']}: {total.get()[0]}")
