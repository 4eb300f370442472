"""Where cuDNN is faster. The rule is drawn from times on an H100, and scaled by the multiprocessors.

`python -m benchmarks.gpu.handover` measures them. What they do not cover is left to cuDNN.
"""

import torch

from gatework.engine.call import Layout, Setup
from gatework.engine.gpu.geometry import Geometry
from gatework.engine.gpu.tiles import tiles_for

_FEWEST_STEPS = 16  # cuDNN launches kernels at every step, and this many cost the host as much as our call
# A step's B * H² for each multiprocessor: ahead at 64 * 1024², and level at 512 * 512².
_MOST_WORK = 1 << 19
_FEWEST_POSITIONS = 256  # T * B for each multiprocessor, against cuDNN's persistent kernels


def why_cudnn(setup: Setup, geometry: Geometry, steps: int, batch: int, layers: int) -> str:
    """The reason, or "". It is asked only about calls that cuDNN can take."""
    spec, hidden, processors = geometry.spec, setup.hidden, geometry.card.processors
    # Under autocast, and in a dtype that it does not flatten, torch copies the weights at every call.
    copies = spec.narrow is not spec.dtype or spec.dtype not in torch.backends.cudnn.CUDNN_TENSOR_DTYPES
    if setup.layout == Layout.SINGLE_STEP or (steps < _FEWEST_STEPS and not copies):
        return f"a call of fewer than {_FEWEST_STEPS} steps is bound by the host"
    if not geometry.has_tensor_cores:
        return "without TF32, the Triton kernels cannot use tensor cores"
    if hidden > 256 and setup.directions * batch * hidden**2 > _MOST_WORK * processors:
        return "cuDNN is as fast once a step's product fills the card"
    if not all(tiles_for(geometry, batch, backward).resident for backward in (False, True)):
        return "the weights do not fit in the card's shared memory"
    if copies or spec.dtype is torch.bfloat16:
        return ""
    if spec.masked or setup.layout == Layout.PACKED or setup.variant.projected:
        return ""  # cuDNN has no persistent kernels for these

    # The sizes are those for which torch asks for persistent kernels.
    most = (128 if spec.training else 192) * (2 if geometry.slots == 1 else 1)
    if hidden <= most and (batch <= processors or steps * batch < _FEWEST_POSITIONS * processors):
        return f"cuDNN has persistent kernels for a small batch with up to {most} units"
    is_aligned = hidden % 128 == batch % 8 == 0 and batch <= 128 and layers == setup.directions == 1
    if spec.dtype is torch.float16 and is_aligned and (hidden > 512 or steps < 128):
        return "cuDNN has persistent kernels for one float16 layer of this size"
    return ""
