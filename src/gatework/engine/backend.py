"""What a back end is: it says whether it can run a call, runs it, and describes it."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from torch import Tensor
from torch.nn import Parameter

from gatework.engine import reference
from gatework.engine.call import Masks, Setup, Tensors

# Takes a call's tensors, and returns its results, or None if they are not as it was prepared for.
Shortcut = Callable[[Tensors], Sequence[Tensor] | None]

PLAIN_TYPES = {Tensor, Parameter, type(None)}  # a subclass may have no memory, or its own operations


class Mode:
    """What torch is doing with the call."""

    EAGER: Final = 0
    GRAPH: Final = 1  # torch.compile, torch.export, a dispatch mode or a tensor subclass: needs an operator
    JIT_TRACE: Final = 2
    TRANSFORM: Final = 3  # torch.func, or forward-mode derivatives
    ONNX: Final = 4


class Query(NamedTuple):
    """What the choice of back end rests on. One choice serves all layers of a stack."""

    setup: Setup  # of the first layer
    masks: Masks  # without the noise, which is drawn for each layer
    x: Tensor
    others: Tensors  # the first layer's other tensors, of which the last is a weight
    layers: int
    torch_has_it: bool  # whether torch's own operator, which is cuDNN on a GPU, could take the call
    mode: int


class Backend:
    """torch.compile traces `obstacle`, `drawback` and `run_in_graph`, so what they ask of the machine
    belongs in a function that is `constant_to_compiler`. Reasons are worded to follow "because"."""

    name: str  # for GATEWORK_BACKEND
    device = ""  # the type of device on which it is tried unasked
    needs_states = False  # whether zero states must be tensors, and not None; in a graph they always are

    def obstacle(self, query: Query) -> str:
        """Why it cannot run the call, or "" if it can."""
        return ""

    def drawback(self, query: Query) -> str:
        """Why it should run the call only when forced, as where it is slower; or ""."""
        return ""

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        """One layer's results, differentiable. `engine.call` gives the order of tensors and results."""
        raise NotImplementedError

    def run_in_graph(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        """`run`, in `Mode.GRAPH`."""
        return self.run(setup, masks, tensors)

    def run_stack(self, setup: Setup, masks: Masks, tensors: Tensors, layers: int) -> Sequence[Tensor] | None:
        """A whole eager stack at once, with no noise and no trace, or None to have its layers `run` in turn.

        `setup` is the first layer's. States and final states are the stack's, and all layers' weights follow.
        """
        return None

    def shortcut(self, setup: Setup, x: Tensor) -> Shortcut | None:
        """A faster `run` for later eager calls with this setup, this shape of x, and no masks.

        Nothing checks those calls first, so it must decline tensors of another shape, dtype or device.
        """
        return None

    def stack_shortcut(self, setup: Setup, x: Tensor, layers: int) -> Shortcut | None:
        """What `shortcut` is to `run`, for `run_stack`."""
        return None

    def packed_shortcut(self, setup: Setup, x: Tensor, layers: int) -> Shortcut | None:
        """A `stack_shortcut` for packed input of any length, whose batch sizes follow the other tensors."""
        return None

    def describe(self, query: Query) -> str:
        """What would run, for `explain`."""
        raise NotImplementedError


class Reference(Backend):
    name = "reference"

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        return reference.run(setup, masks, tensors)

    def describe(self, query: Query) -> str:
        return "reference loop"


class TorchOperator(Backend):
    """It takes a whole stack and the module's flat weights, so the module calls it, and there is no `run`."""

    name = "torch"
    needs_states = True

    def obstacle(self, query: Query) -> str:
        if query.mode == Mode.TRANSFORM:
            return "torch's own operator does not support all of torch.func"
        return "" if query.torch_has_it else "torch's own operator lacks this cell or one of its options"

    def describe(self, query: Query) -> str:
        return "torch's own operator (cuDNN)" if query.x.is_cuda else "torch's own operator"


REFERENCE, TORCH = Reference(), TorchOperator()
