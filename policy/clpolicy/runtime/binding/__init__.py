"""From a plan to bindings, and the `Roles` that holds them."""
