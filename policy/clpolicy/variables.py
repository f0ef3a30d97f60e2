"""The names of the environment variables that clpolicy reads, and the check for a mistyped one.

Some variables are our own, and start with ``CLPOLICY_``. The others are set by a *launcher*, which
is a program such as ``mpirun`` that starts several processes together. A launcher tells each
process its *local rank*, which is its number among those processes on its host. A *role* is a use
for a device, which a policy names. A role with ``spread: true`` takes a different device for each
rank.

Both the runtime and the code that evaluates policies need these names. This module stands apart
from that code because every start imports it, even one that evaluates nothing and takes the choice
of devices that an earlier process has stored.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .errors import PolicyError

PREFIX = "CLPOLICY_"

GENERAL_VARIABLES = (
    "CLPOLICY_CACHE_DIR",
    "CLPOLICY_DEVICES",
    "CLPOLICY_DRIVER_TIMEOUT",
    "CLPOLICY_FILE",
    "CLPOLICY_HEALTH_CHECK",
    "CLPOLICY_ISOLATION",
    "CLPOLICY_LEASE_DIR",
    "CLPOLICY_LOCAL_RANK",
    "CLPOLICY_SITE",
    "CLPOLICY_VERBOSE",
)
"""The variables whose names do not depend on the name of a policy or of a role."""

# `clpolicy run` sets these for the command that it starts. They must not be taken for a user's
# mistaken attempt to name the device of a role that is called `drivers`, `run` or `visible`.
SET_BY_RUN = ("CLPOLICY_DRIVERS", "CLPOLICY_RUN", "CLPOLICY_VISIBLE")

# This maps each launcher's variable for the local rank to its variable for the number of ranks.
# One launcher can start another, and then the inner one has the right rank. So the launchers that
# are usually started by others come first.
_LAUNCHERS = {
    "LOCAL_RANK": "LOCAL_WORLD_SIZE",  # torchrun
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_RANK": "MV2_COMM_WORLD_LOCAL_SIZE",
    "MVP_COMM_WORLD_LOCAL_RANK": "MVP_COMM_WORLD_LOCAL_SIZE",  # MVAPICH 3 and later
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",  # Hydra, of MPICH and Intel MPI
    "PALS_LOCAL_RANKID": "PALS_LOCAL_SIZE",
    "PMI_LOCAL_RANK": "PMI_LOCAL_SIZE",  # Cray's PMI
    "JSM_NAMESPACE_LOCAL_RANK": "JSM_NAMESPACE_LOCAL_SIZE",
    "FLUX_TASK_LOCAL_ID": "FLUX_JOB_SIZE",  # This size and the next count all hosts.
    "SLURM_LOCALID": "SLURM_STEP_NUM_TASKS",
}

# The variables that can give the local rank. The first one that is set counts.
RANK_VARIABLES = ("CLPOLICY_LOCAL_RANK", *_LAUNCHERS)

# These do not prove that there is a second process. Every batch script of Slurm has the first, and
# people set the second by hand for a single job.
_SET_WITHOUT_A_LAUNCH = ("SLURM_LOCALID", "LOCAL_RANK")

_MOST_DIGITS = 18  # Any number of this length fits in 64 bits.


def whole_number(text: str) -> int | None:
    """Read a rank or a number of ranks. Returns None unless the text is up to 18 plain digits."""
    if text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS:
        return int(text)
    return None


def ranks_in_the_launch(environ: Mapping[str, str]) -> int:
    """Return how many processes a launcher has started together, counting this one.

    That is 1 if no launcher has started this process. If a launcher does not tell the number, the
    result is the least that it can be. If several launchers tell, the largest number counts.

    >>> ranks_in_the_launch({"MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "3"})
    3
    """
    most = 1
    for rank_variable, size_variable in _LAUNCHERS.items():
        rank = whole_number(environ.get(rank_variable, "").strip())
        size = whole_number(environ.get(size_variable, "").strip())
        if rank is None:
            continue
        if size is None:
            # A rank with no size still shows a launch, which is taken to have a second process.
            size = 1 if rank_variable in _SET_WITHOUT_A_LAUNCH else 2
        most = max(most, rank + 1, size)
    return most


def choosing_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return those of the variables that can bear on the choice of a device.

    The runtime hands only these to the code that decides. So no other variable can change a
    decision, or keep a stored decision from being used again. PYOPENCL_CTX is among them because it
    is how users of pyopencl name a device, and clpolicy favours that device.
    """
    chosen = {}
    for name, value in environ.items():
        is_ours = name.startswith(PREFIX) and name not in SET_BY_RUN
        if is_ours or name in RANK_VARIABLES or name == "PYOPENCL_CTX":
            chosen[name] = value
    return chosen


def refuse_mistyped_variables(environ: Mapping[str, str], known: Collection[str]) -> None:
    """Raise PolicyError if a variable that is set is one typing mistake from a ``known`` one.

    A variable with a mistyped name has no effect. If that were let pass, the job would run on the
    very card that its user has tried to steer it away from.
    """
    for name, value in environ.items():
        if not name.startswith(PREFIX) or name in known or not value.strip():
            continue

        # Most starts never get here, and are spared these imports.
        from .text import printable, quote
        from .typos import meant_by

        meant = meant_by(name, known)
        if meant:
            message = f"{name} has no effect; did you mean {quote(meant)}?"
            raise PolicyError(printable(message))
