"""One program on every device: as PTX, as SPIR-V or as source, with equal results."""

from pathlib import Path

import numpy as np

from clpolicy import bind_roles

values = np.arange(4096, dtype=np.uint32)
mixed = values * np.uint32(2654435761)

with bind_roles(Path(__file__).with_name("policy.yaml")) as roles:
    for candidate in roles.plan["compute"].candidates:
        compute = roles.switch("compute", candidate.facts.id)
        there = compute.take(values)
        compute.kernel("scramble")(compute.queue, values.shape, None, there.data)
        np.testing.assert_array_equal(there.get(), mixed ^ (mixed >> 15))
        print(f"{compute.variants['scramble'].name} is right on {compute.facts.name}")
