"""Bind several roles, and run a kernel on each."""

from pathlib import Path

import numpy as np

from clpolicy import bind_roles

x = np.linspace(0, 1, 100_000, dtype=np.float32)
y = np.ones_like(x)

with bind_roles(Path(__file__).with_name("policy.yaml")) as roles:
    for name, role in roles.items():
        x_there, y_there = role.take(x), role.take(y)
        role.kernel("saxpy")(role.queue, x.shape, None, np.float32(2), x_there.data, y_there.data)
        np.testing.assert_allclose(y_there.get(), 2 * x + y, rtol=1e-6)
        print(f"{name}: {role.facts.name} agrees with NumPy")
