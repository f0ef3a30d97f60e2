"""Finding drivers, and trying them in child processes before this one loads them."""
