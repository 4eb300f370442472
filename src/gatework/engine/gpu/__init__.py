"""The GPU back end: Triton kernels. It knows no particular cell, and is imported only when it is used."""
