"""Choosing devices on the live machine: the loop, and all that it learns."""
