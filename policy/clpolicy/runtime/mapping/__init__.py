"""`Binding.map`: NumPy arrays through all of a role's devices, in chunks."""
