"""The runtime: all code that touches OpenCL or looks at the live machine.

The code that evaluates policies needs no driver. It works out which devices a policy's roles would
get on a machine that is merely described. The runtime describes the live machine to that code, and
carries its answer out. Start reading at `bind_roles` in `api.py`.

Each part imports only from the parts that stand above it in this list:

* `system/` is the only code that knows which operating system this is.
* `store.py` is the user's cache folder.
* `opencl/` calls OpenCL's loader, lists the devices and keeps their contexts.
* `environment.py` reads the environment variables.
* `leases/` keeps the table in which processes reserve hardware, or queue for it.
* `observing/` gathers the inputs of a decision, and keeps results for later processes.
* `drivers/` tries drivers and devices in a child process, and starts OpenCL with those that work.
* `programs/` builds a role's programs, and `mapping/` shares work out among a role's devices.
* `choosing/` finds devices for the roles that are free and known to work.
* `binding/` turns that choice into `Roles`, and `run/` into the variables of another program.
* `api.py` has the public functions.
"""
