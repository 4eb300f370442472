"""Where cuDNN is faster. The rule is drawn from times on an H100, and scaled by the multiprocessors.

docs/gpu.md has the measurements. What they do not cover is left to cuDNN.
"""

import torch

from gatework.engine.call import Layout, Setup
from gatework.engine.gpu.geometry import Geometry
from gatework.engine.gpu.tiles import tiles_for

_FEWEST_STEPS = 16  # cuDNN launches kernels at every step, and this many cost the host as much as our call
# A step's B * H * max(H, I) for each multiprocessor: ahead at 64 * 1024², and level at 4096 * 256².
_MOST_WORK = 1 << 19


def why_cudnn(setup: Setup, geometry: Geometry, steps: int, batch: int, layers: int) -> str:
    """The reason, or "". It is asked only about calls that cuDNN can take."""
    spec, hidden, processors = geometry.spec, setup.hidden, geometry.card.processors
    if steps < _FEWEST_STEPS:
        return f"a call of fewer than {_FEWEST_STEPS} steps is bound by the host"
    if not geometry.has_tensor_cores:
        return "without TF32, the Triton kernels cannot use tensor cores"
    if not all(tiles_for(geometry, batch, backward).resident for backward in (False, True)):
        return "the weights do not fit in the card's shared memory"
    if spec.narrow is torch.float32 and hidden > 768:
        return "cuDNN is faster in float32 with more than 768 units"
    widest = max(hidden, setup.inputs)
    if widest > 128 and setup.directions * batch * hidden * widest > _MOST_WORK * processors:
        return "cuDNN is as fast once a step's product fills the card"
    if spec.masked or setup.layout == Layout.PACKED or setup.variant.projected:
        return ""  # cuDNN has no persistent kernels for these

    # Under autocast of either kind, torch's operator computes in float16.
    theirs = spec.dtype if spec.narrow is spec.dtype else torch.float16
    # These take a row to a multiprocessor at H = 128, so their time grows with the batch, and ours hardly.
    rows_at_once = processors * min(max((128 / hidden) ** 2, 1), 8)
    most = (128 if spec.training else 192) * (2 if geometry.slots == 1 else 1)  # torch's own limits
    if theirs is not torch.bfloat16 and hidden <= most and batch <= rows_at_once:
        return f"cuDNN has persistent kernels for a small batch with up to {most} units"
    if theirs is torch.float16 and layers == setup.directions == 1 and hidden > 512 and hidden % 128 == 0:
        return "cuDNN has persistent kernels for one float16 layer of this size"
    return ""
