"""The policy sizes the work-groups, so this program asks the device nothing."""

from pathlib import Path

import numpy as np
import pyopencl as cl

from clpolicy import bind_roles

compute = bind_roles(Path(__file__).with_name("policy.yaml"))["compute"]
reduce = compute.kernel("reduce")
query = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
group = reduce.get_work_group_info(query, compute.device)[0]

values = np.arange(100 * group, dtype=np.int32) % 7
there, total = compute.take(values), compute.take(np.zeros(1, np.int32))
reduce(compute.queue, values.shape, (group,), there.data, total.data)
assert total.get()[0] == values.sum()
print(f"{compute.facts.name} sums in groups of {group}")
