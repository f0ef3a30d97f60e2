"""Serve programs that were not written for clpolicy: ``run``, ``env`` and `guard_drivers`.

* `launching.py` chooses the devices for ``clpolicy run`` and ``clpolicy env``. Start reading there.
* `waiting.py` tells the user of ``run`` what the job waits for.
* `steering.py` makes the variables under which another program sees only the chosen devices.
  `cuda.py` adds those that CUDA and HIP read.
* `hiding.c` is the small OpenCL driver that those variables lead to, and `hiding.py` installs it.
* `guard.py` chooses nothing. It only keeps broken drivers from being loaded.
"""
