"""The kernels compiled ahead of time, with a model's weights, into an object file that needs nothing else."""
