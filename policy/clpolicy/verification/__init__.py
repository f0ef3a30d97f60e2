"""Policies as code: lint, test and diff."""
