"""The policy language: what a policy holds, and how it is read.

A *policy* is a YAML document that names *roles*, such as ``compute``, and says which devices suit
each role. This folder turns such documents into values. It chooses no device, which is the job of
`evaluation`, and it needs no driver.

The values:

* `model` has `Policy` and its parts, such as roles, rules and programs.
* `conditions` has the tests of a device's facts, and `patterns` the matching of texts.

From files to a policy:

* `loading` finds and loads a policy. Start there. `site` does the same for an administrator's file.
* `reader` reads one document, with the help of `condition_reader`, `comparisons` and `settings`.
* `references` checks the names by which the parts of a policy refer to each other.
* `slips` refuses values that cannot be what their author meant, and `guesses` words the help for
  keys that a newcomer has guessed.
* `layers` merges several policies into one, and `rewriting` adapts a policy for a command or a
  framework.

Naming devices:

* `selectors` parses a text such as ``gpu:1``, and `selection` finds the devices that it names.
  `selector_slips` refuses the texts that were mistyped.
* `names` settles what a device's name means on one machine.
* `exclusions` decides when taking a device away also takes its card under other drivers.

A policy's programs:

* `forms` tells source from compiled files, and `includes` finds the headers.
* `snapshots` keeps the content of those files for later builds.
* `routes` finds the role to which a kernel is sent.
"""
