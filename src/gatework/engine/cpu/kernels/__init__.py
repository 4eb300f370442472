"""The kernels. This Python runs once, to emit LLVM IR."""
