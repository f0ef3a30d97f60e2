"""The OpenCL C API, its loader, and the questions that drivers are asked."""
