"""What can be known about a device.

A *fact* is one property of a device that a policy can test, such as its ``vendor`` or its
``global_memory``. This folder declares the facts and reads their values. It asks no driver.

* `table` declares every fact, and `Facts`, the record that holds the facts of one device.
* `queries` lists the OpenCL queries whose answers become facts.
* `values` reads a fact's value from a text, and formats a value for display.
* `reader` reads the facts that a YAML file gives for a device.
* `vendors` and `extensions` list the known makers of hardware and the known extensions.
* `synonyms` finds the fact that someone meant by another word, for the help of an error.

This file imports nothing, because every start of a program imports `queries` through it.
"""
