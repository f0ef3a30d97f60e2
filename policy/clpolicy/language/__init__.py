"""The policy language: its values, and reading them."""
