"""Machines: reading them from files and from clinfo, and deriving what drivers do not say."""
