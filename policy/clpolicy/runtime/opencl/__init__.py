"""The calls into OpenCL, and the records of what those calls find.

A program reaches OpenCL through a *loader*, a library that finds the installed *drivers* and passes
each call on to one of them. A driver shows *platforms*, and a platform lists devices. This folder
makes the calls. `runtime/drivers` decides which drivers are safe to call.

These modules do without pyopencl, so that a child process that tries the drivers starts quickly:

* `capi.py` calls OpenCL's C interface through ctypes.
* `listing.py` lists the platforms, and asks each device OpenCL's queries.
* `devices.py` holds the records that listing gives.
* `session.py` builds and runs a kernel on one device.
* `faults.py` describes what went wrong in a driver, and at which stage.

These modules serve the program's own process:

* `loader.py` tells which drivers the loader would find, and makes it load fewer.
* `process.py` holds the contexts, and knows whether OpenCL has started.
* `patches.py` makes the changes to pyopencl that binding needs.
* `kernels.py` refuses to launch a kernel on a buffer of another context.
* `watching.py` collects the launches that a user's function makes under `map` and `tune`.
"""
