"""Read the output of clinfo, the program that lists all OpenCL devices, as users paste it.

Such an output is a *dump*. There are four formats:

* *Plain*, where each line has a label and a value: ``Max compute units    40``.
* *Raw*, from ``clinfo --raw``, with a tag and OpenCL's constant in place of the label:
  ``[NV/0]  CL_DEVICE_MAX_COMPUTE_UNITS  40``.
* *JSON*, from ``clinfo --json``.
* *AMD's*, from the different program of the same name that comes with AMD's driver. Its labels end
  with a colon, and its lines have another order.

Dumps come out of bug reports. So they may be quoted, wrapped, filtered by grep, or cut off where a
driver hung. The rule throughout is that **an unknown fact is better than a wrong one**: a line is
given to a device only where that is certain, and a warning says what is missing.

``machines.loading`` takes a text through these modules in order:

1. ``wrapping`` rejoins lines that a terminal or a mail program has broken.
2. ``lines`` strips the quoting, and turns lines into answers to OpenCL's queries.
3. ``text_dump`` or ``json_dump`` gives each answer to a device and a platform. Both use
   ``splitting`` to find where one device ends.
4. ``devices`` turns each device's answers into facts, and words what is missing.
"""
