"""Trying drivers and devices in child processes, and listing those that are safe."""
