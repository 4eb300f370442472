"""The CPU back end: SIMD kernels generated with llvmlite. It knows no particular cell."""
