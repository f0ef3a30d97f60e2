"""Jobs that may crash or hang a driver, the child that runs them, and their verdicts."""
