"""The live machine: listing its devices, and choosing among those that work."""
