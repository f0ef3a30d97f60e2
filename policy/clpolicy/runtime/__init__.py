"""The only code that touches OpenCL."""
