"""Turn a choice of devices into OpenCL objects, and hold those for the running program.

A *role* is a named need for devices in a policy. To *bind* a role is to make its context, queues
and programs on the devices that were chosen for it. A *decision* is that choice as plain data,
which can be stored for the program's next start. `api.bind_roles` is the way into this folder.

What the user holds:

* `roles.py`: `Roles`, the mapping of roles to bindings, with `switch`, `fail`, `reload` and `tune`.
* `binding.py`: `Binding`, one role on its devices.
* `queues.py`: `Queues`, the command queues of a binding.

How a bind proceeds:

* `start.py` records what the choice depends on, and looks for a stored decision.
* `placing.py` has the devices chosen if no decision is stored, and again at each later change.
* `binder.py` carries a decision out.
* `resources.py` keeps all that was made, so that nothing is made twice.

Features that are imported on first use, so that a plain bind does not pay for them:

* `acquiring.py` serves `Binding.acquire`, and `pool.py` serves `Binding.allocator`.
* `settings.py` merges the settings of a role with several devices.
* `tuner.py` serves `Roles.tune`. `tunings.py` stores the times, under names from `fingerprints.py`.
"""
