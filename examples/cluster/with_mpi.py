"""mpiexec -n 2 python with_mpi.py"""

from pathlib import Path

import numpy as np
from mpi4py import MPI

from clpolicy import bind_roles

world = MPI.COMM_WORLD
part = np.arange(world.rank, 1000, world.size, dtype=np.int64)

# The launcher's variables give the local rank.
with bind_roles(Path(__file__).with_name("policy.yaml")) as roles:
    compute = roles["compute"]
    total = world.reduce((compute.take(part) * 2).get().sum())
    places = world.gather(f"rank {world.rank} is on {compute.facts.id}")

if world.rank == 0:
    print(*places, f"total {total}", sep="\n")
