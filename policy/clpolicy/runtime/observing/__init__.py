"""Gathering the inputs of a decision, and keeping results for later processes.

A *decision* says which devices a program gets, or which drivers are safe to load. An *observation*
is everything that a decision may depend on. Deciding is a pure function of it, so a decision can be
stored under a hash of its observation, and found again when the program next starts.

* `observer.py` asks the world the *questions* whose answers belong to an observation.
* `observed_disk.py` turns each look at a policy's files into such a question.
* `gpu_stack.py` answers the largest question: what lies between the GPUs and OpenCL.
* `stored_decisions.py` stores a decision, and finds it again.
* `verdicts.py` stores a *verdict*: how a driver or a device did when a child process tried it.
* `crash_markers.py` notices that a process has died in a driver in spite of a good verdict.
"""
