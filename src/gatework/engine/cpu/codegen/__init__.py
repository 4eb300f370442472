"""Tools that turn Python into machine code through LLVM."""
