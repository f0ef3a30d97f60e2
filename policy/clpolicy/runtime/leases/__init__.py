"""Which processes hold which hardware, and which wait for it."""
