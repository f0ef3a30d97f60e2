"""Describe the devices of a computer, so that a policy can be evaluated on them.

A `Machine` holds the *facts* of each device: the named properties that a policy can test, such as
``vendor`` or ``global_memory``. Nothing in this folder needs a driver. Facts come from a file, or
from the answers that the runtime has collected from the live drivers.

The records:

* ``machine``: `Machine`, and the data that is written for one.
* ``missing_gpu``: a GPU that the system shows and OpenCL does not list.

Reading:

* ``loading``: `load_machine`, which finds out what a file holds. Start here.
* ``machine_file``: clpolicy's own format, in YAML or JSON.
* ``clinfo``: the output of the program clinfo.
* ``answers``: from the answers to OpenCL's queries to facts, for clinfo and live drivers alike.
* ``fleet``: all the machines in a folder.

Working out the facts that no driver reports:

* ``deriving``: runs the next four modules in order.
* ``traits``: the vendor, and whether a device is emulated, layered or integrated.
* ``speed``: the estimate ``gflops``.
* ``ids``: a lasting name for each device.
* ``hardware``: which devices are the same card under different drivers.

What is known about chips:

* ``architectures``: the figures of each GPU family.
* ``chips`` and ``intel``: which chip a device's name stands for.
* ``names``: how a name is looked up in those tables.
"""
