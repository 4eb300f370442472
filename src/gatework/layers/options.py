"""The keyword arguments that our layers add to torch's."""

from numbers import Real
from typing import NamedTuple, TypedDict

from gatework.cells import Cell


class Keywords(TypedDict, total=False):
    init: str
    forget_bias: float | None
    max_lag: int | None
    layer_norm: bool
    peephole: bool
    recurrent_dropout: float
    zoneout: float
    recompute: bool
    heads: int


class Options(NamedTuple):
    """Each becomes an attribute of the layer."""

    init: str = "default"
    forget_bias: float | None = None
    max_lag: int | None = None
    layer_norm: bool = False
    peephole: bool = False
    recurrent_dropout: float = 0.0
    zoneout: float = 0.0
    recompute: bool = False
    heads: int = 1

    def check(self, cell: Cell, bias: bool, widths: tuple[int, int]) -> None:
        """`widths` are H and the width of the hidden state."""
        if self.init not in ("default", "torch", "chrono"):
            raise ValueError(f"init must be 'default', 'torch' or 'chrono', got {self.init!r}")
        for name in ("layer_norm", "peephole", "recompute"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} should be of type bool, got: {type(getattr(self, name)).__name__}")
        for name in ("recurrent_dropout", "zoneout"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name} should be a probability in [0, 1], got {value!r}")
        if isinstance(self.heads, bool) or not isinstance(self.heads, int):
            raise TypeError(f"heads should be of type int, got: {type(self.heads).__name__}")
        if self.heads < 1 or any(width % self.heads for width in widths):
            sizes = " and ".join(map(str, dict.fromkeys(widths)))
            raise ValueError(f"heads must divide the layer's size of {sizes} evenly, got {self.heads}")
        if self.forget_bias is not None and not (bias and "forget" in cell.gates and self.init != "chrono"):
            raise ValueError(
                "forget_bias needs bias=True, a gate named 'forget', and an init other than 'chrono'"
            )
        if self.init != "chrono":
            if self.max_lag is not None:
                raise ValueError("max_lag goes with init='chrono'")
        elif not isinstance(self.max_lag, Real) or self.max_lag < 2:
            raise ValueError("init='chrono' needs max_lag ≥ 2: the most steps that the layer should remember")
        elif not (bias and {"forget", "update", "input"} & set(cell.gates)):
            raise ValueError(
                "init='chrono' needs bias=True and a cell with a 'forget', 'update' or 'input' gate"
            )
