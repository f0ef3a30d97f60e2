"""Choosing devices on the live machine: observing, deciding, and the steps between the two."""
