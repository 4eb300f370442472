"""The GPU back end: Triton kernels, generated from a cell's `Program`. It knows no particular cell.

backend, handover     whether a call runs here, and why
cudnn                 repeats a call that does not
autograd, operators   the call in eager mode and in graphs
plan, first_use       a call's kernels, compiled and checked on first use
calls, recompute      what the host does for each call
geometry, tiles       how buffers are laid out, and how the work is split among programs
kernels/              the kernels' source; only this folder imports Triton
"""
