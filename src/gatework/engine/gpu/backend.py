"""The Triton kernels as a back end. Triton itself is imported only when they run."""

import os
from collections.abc import Sequence
from importlib.util import find_spec

import torch
from torch import Tensor

from gatework.engine import padded
from gatework.engine.backend import Backend, Mode, Query
from gatework.engine.call import Layout, Masks, Setup, Tensors


class Triton(Backend):
    name = "triton"
    device = "cuda"

    def obstacle(self, query: Query) -> str:
        x = query.x
        if query.mode != Mode.EAGER:
            return "the Triton kernels run only in eager mode"
        if not (x.is_cuda or (x.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")):
            return f"the Triton kernels run on a CUDA device, and the input is on {x.device}"
        if x.dtype not in (torch.float32, torch.bfloat16, torch.float16) or x.numel() == 0:
            return f"the Triton kernels do not take {x.dtype} of shape {tuple(x.shape)}"
        return "" if find_spec("triton") else "Triton is not installed; `pip install triton` adds it"

    def drawback(self, query: Query) -> str:
        return (
            "the Triton kernels have not been proved on hardware, and run only with GATEWORK_BACKEND=triton"
        )

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        from gatework.engine.gpu import sweep

        return padded.run(sweep.run, setup, masks, tensors)

    def describe(self, query: Query) -> str:
        from gatework.engine.gpu import strategy, sweep

        setup, sizes, x = query.setup, query.masks.batch_sizes, query.x
        work = sweep.work_for(setup, query.others[-1])
        batch = x.shape[setup.layout == Layout.TIME_MAJOR] if sizes is None else int(sizes[0])
        products = "TF32" if (work.dtype, work.precision) == (torch.float32, "tf32") else str(work.dtype)[6:]
        return f"Triton kernels ({strategy.choose(work, batch, x.device)}, {products} products)"


BACKEND = Triton()
