"""For programs that were not written for clpolicy: `run`, `env` and `guard_drivers`."""
