"""Read YAML files into trees that remember where each value stood, and report what is wrong.

A *document* is any file that a user writes for clpolicy: a policy, a site's file, a machine file or
a test file. This folder knows their syntax and their shape. What their values mean is left to the
*readers* in ``language/`` and ``machines/``.

A document goes through these modules, in this order:

* ``files`` reads its bytes, within a limit, and decodes them.
* ``parser`` turns the text into the tree that ``nodes`` defines. Where the text is not valid YAML,
  ``traps`` works out what the author meant.
* ``schema`` checks the tree's keys and types against a JSON Schema.
* ``trees`` does the last two steps in one call, and packs the result for the cache.

Each step reports a mistake as a *finding*, which ``findings`` defines. The other modules find the
files in the first place:

* ``disk`` and ``looks`` are the only way by which a policy's reader reaches the file system.
* ``resources`` finds a policy inside a Python package.
* ``folders`` lists the files below a folder, and ``kinds`` tells which of them are ours.
"""
