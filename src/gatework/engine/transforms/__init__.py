"""`torch.func`, forward-mode and higher derivatives, on any back end's kernels, by way of derived cells."""

from gatework.engine.transforms.backend import Transformed, differentiable_gradients

__all__ = ["Transformed", "differentiable_gradients"]
