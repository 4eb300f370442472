"""What a call's kernels depend on."""

from typing import NamedTuple

import torch

from gatework.cells import Variant
from gatework.cells.program import Program, program_for
from gatework.engine.call import Layout, Masks, Setup, Tensors

_NARROW = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Spec(NamedTuple):
    """All that the kernels depend on, but for their tiles."""

    cell: str
    variant: Variant
    traced: bool
    inputs: int
    hidden: int
    width: int
    heads: int
    directions: int
    layout: int
    dtype: torch.dtype  # of the call's tensors
    narrow: torch.dtype  # of the products' operands
    tf32: bool
    training: bool
    masked: bool = False
    resets: bool = False
    wide_extras: tuple[bool, ...] = ()  # for each side input, whether it differs among units

    @property
    def program(self) -> Program:
        return program_for(self.cell, self.variant, self.traced)

    @property
    def packed(self) -> bool:
        return self.layout == Layout.PACKED

    @property
    def batch_major(self) -> bool:
        return self.layout == Layout.BATCH_MAJOR

    def setup(self) -> Setup:
        sizes = self.inputs, self.hidden, self.width, self.directions
        return Setup(self.cell, self.variant, *sizes, self.layout, self.traced, heads=self.heads)

    def for_segments(self, training: bool) -> "Spec":
        """Under `recompute`, each direction runs in segments, between which the state stays float32."""
        layout = Layout.PACKED if self.packed else Layout.TIME_MAJOR
        return self._replace(directions=1, layout=layout, dtype=torch.float32, training=training)


def spec_for(
    setup: Setup, masks: Masks, dtype: torch.dtype, extras: Tensors, training: bool, tf32: bool
) -> Spec:
    narrow = _NARROW.get(setup.precision, dtype)
    return Spec(
        setup.cell,
        setup.variant if masks.keep is None else setup.variant._replace(dropped=True),
        setup.traced,
        setup.inputs,
        setup.hidden,
        setup.width,
        setup.heads,
        setup.directions,
        setup.layout,
        dtype,
        narrow,
        tf32 and narrow is torch.float32,
        training,
        masks.mask is not None or masks.lengths is not None,
        masks.reset is not None,
        tuple([extra.stride(-1) != 0 for extra in extras]),
    )


def allows_tf32() -> bool:
    """The kernels stand in for cuDNN, so they follow its setting, which allows TF32 by default."""
    return torch.backends.cudnn.rnn.fp32_precision == "tf32"  # type: ignore[attr-defined]
