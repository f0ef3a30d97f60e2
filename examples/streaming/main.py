"""Stream arrays through every GPU, with transfers overlapping kernels."""

from pathlib import Path

import numpy as np

from clpolicy import bind_roles


def work(lane, a, b, c):
    lane.kernel("hypotenuse")(lane.queue, a.shape, None, a.data, b.data, c.data)


a, b = np.random.default_rng(0).random((2, 2**22), dtype=np.float32)

with bind_roles(Path(__file__).with_name("policy.yaml")) as roles:
    compute = roles["compute"]
    c = compute.empty(a.shape, a.dtype)  # pinned, so it needs no staging
    compute.map(work, inputs=[a, b], outputs=[c])
    np.testing.assert_allclose(c, np.hypot(a, b), rtol=1e-5)
    print(f"{len(c):,} rows on {len(compute.members)} device(s) agree with NumPy")
