"""Check a policy as one checks code: the commands ``lint``, ``test`` and ``diff``.

Nothing here needs a driver. These modules return results, and ``cli`` prints them.

``lint`` looks at a file alone, and returns *findings*: errors, warnings and notes. Start at the
module ``lint``, which calls one module for each kind of finding:

* ``reachability``: rules and roles that no device can reach.
* ``constraints``: constraints between roles that no machine can meet.
* ``pitfalls``: valid policies that go wrong on other people's machines.
* ``programs`` and ``headers``: files and settings that a program needs, and that are not there.
* ``spelling`` and ``near_names``: names that are probably mistyped.
* ``replacing``: what a layer does to the policy under it.

Most of those must prove that no device could meet some conditions. ``logic`` searches for such a
device, and ``values`` solves the tests of one fact.

``test`` evaluates a policy on described machines. ``cases`` reads a test file, and ``testing`` runs
its tests. ``diff`` compares two policies on a machine. Both use ``gaps`` to name the facts that a
policy tests and a machine does not give.
"""
