"""Choosing devices on the live machine.

`evaluation/` can rank the devices of any machine that is described to it. On a live machine that is
not enough, because the best device may turn out to be broken, or taken by another process. Finding
that out is slow, so it is done only for the devices that would be chosen. Choosing is therefore a
loop: evaluate, take a *step* such as checking the winner or waiting for it, and evaluate again.

What goes in and what comes out:

* `observation.py` has the input, as plain values: the caller's request and all that was observed.
* `decision.py` has the output, as plain values: which devices to bind, and with what.

The pure part, which opens no file and reads no variable:

* `situation.py` reads the request's policy, and works out what holds for the whole bind.
* `knowledge.py` holds what has been found out about each device.
* `memory.py` says what the cards' memory means for a choice.
* `state.py` holds all that the loop knows, and says how each event changes that.
* `steps.py` picks the next step for a state.
* `due_warnings.py` picks the warnings to give about devices and checks that failed.
* `deciding.py` goes from an observation straight to a decision, which can then be stored.

The part that acts:

* `loop.py` takes the steps. Start reading there.
* `health.py` runs clpolicy's own small kernel on a device, and `checks.py` a policy's kernels.
* `site_watch.py` notices that the administrator's rules have changed during a wait.
* `without_binding.py` and `status.py` serve the commands, which make no bindings.
"""
