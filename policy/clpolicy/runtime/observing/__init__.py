"""Gathering what a decision depends on, and finding the decision that was stored for it."""
