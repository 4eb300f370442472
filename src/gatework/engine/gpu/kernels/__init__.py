"""Writes the Triton kernels, and compiles and launches them. It is imported only when they are needed."""
