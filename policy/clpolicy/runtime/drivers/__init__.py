"""Try drivers and devices in child processes, and start OpenCL on the drivers that are safe.

A broken driver can crash or hang a process before any ``except`` can help. So whatever is risky is
first done in a *child*, a short-lived process that we can afford to lose. What a child is asked to
do is a *task*. The stored result of a task is a *verdict*, which saves later starts the child.

Running a task in a child:

* `tasks.py` defines the tasks and their result.
* `protocol.py` defines the messages between a parent and its child.
* `spawning.py` starts the process.
* `runner.py` is the parent's side, and `child.py` with `benchmark.py` is the child's side.

*Vetting* the drivers, which is finding those that can be loaded together:

* `vetting.py` decides, `vetter.py` takes its steps, and `surveys.py` runs its children.
* `startup.py` then starts OpenCL in this process. `probe.py` has a child list the devices instead.
* `records.py` holds what is known before and after.

Describing and trying the listed devices:

* `facts.py` gives each device its facts and its names, and `live.py` makes a `Machine` of them.
* `gpu_search.py` looks for GPUs that OpenCL does not list, and `sites.py` applies the site's files.
* `trials.py` runs a task on a single device, such as the health check.
* `problems.py` words what is wrong with a driver or a device.

Two commands have their work done here:

* `doctor.py` and `fixes.py` serve `clpolicy doctor`, and `measurements.py` serves `clpolicy bench`.

A *warm start* is one that finds its decisions stored. Of this folder it needs only `startup.py`,
`vetter.py` and `records.py`, so those three import the other modules inside functions.
"""
