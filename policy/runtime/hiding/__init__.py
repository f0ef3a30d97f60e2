"""Hiding devices from a command: the layer that does it, and what the command is told."""
