"""Build a policy's programs for a device.

A *program* is a named piece of OpenCL code in a policy. It has one or more *variants*, each of them
source, SPIR-V or a binary. A device gets the first variant that it can really use.

From the outside in:

* `library.py` holds the programs of one role on one device, and picks the variant of each.
* `building.py` builds one variant. If that could crash the driver, a child process tries it first.
* `shadows.py` keeps a file in the current folder from being taken for one of the policy's headers.
* `copies.py` gives the compiler the files as they were read, even if they have changed since.
* `sources.py` joins a variant's files into one text.
* `options.py` fills settings and facts into the build options.

`binding/resources.py` makes the libraries. The policy's own checks and `Roles.tune` use the last
four modules too, to get at a kernel's text.
"""
