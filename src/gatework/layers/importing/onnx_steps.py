"""An LSTM's or GRU's step that an exporter has written out as matrix multiplications and activations.

That is what becomes of torch's `LSTMCell` and `GRUCell`, and of Keras's layers with `unroll=True`.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import onnx

from gatework.layers.importing.onnx_graph import RESHAPING, Scope, attributes
from gatework.layers.importing.recurrence import Equations, Found, Recurrence, Unrepresentable, Weights

_MOVING = (*RESHAPING, "Gather", "Slice", "Split")


class Affine(NamedTuple):
    """A value of (rows, N) as the sum of `operand @ matrix` over its terms, and a bias."""

    terms: dict[str, np.ndarray]  # by the operand's name: (its width, N)
    bias: np.ndarray  # (N,)
    sources: dict[str, str]  # by the operand's name: the name of the stored matrix

    def columns(self, picked: np.ndarray) -> "Affine":
        return Affine(
            {k: matrix[:, picked] for k, matrix in self.terms.items()}, self.bias[picked], self.sources
        )


class StepFinder:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._seen = scope, set[frozenset[str]]()
        self._affine = cache(self._as_affine)

    def ending_at(self, node: onnx.NodeProto) -> Iterator[Found]:
        """The cell whose new hidden state this node makes, unless an earlier step had the same weights."""
        if node.op_type not in ("Mul", "Add"):
            return
        for gates, read in (*self._lstm(node.output[0]), *self._gru(node.output[0])):
            sources = frozenset(gates[0].sources.values())
            if sources not in self._seen:
                self._seen.add(sources)
                same = takewhile(lambda letters: len(set(letters)) == 1, zip(*sources, strict=False))
                shared = "".join(letters[0] for letters in same)  # such as "decoder.rnn.weight_"
                yield Found(shared[: max(*map(shared.rfind, "./"), 0)] or node.name or "cell", read)

    def _pairs(self, name: str, kind: str) -> list[tuple[str, str]]:
        """The two operands, in both orders where order does not matter."""
        if (node := self._scope.producer(name, kind)) is None:
            return []
        a, b = node.input
        return [(a, b)] if kind == "Sub" else [(a, b), (b, a)]

    def _argument(self, name: str, kind: str) -> str:
        node = self._scope.producer(name, kind)
        return node.input[0] if node else ""

    def _gate(self, name: str, kind: str = "Sigmoid") -> Affine | None:
        gate = self._affine(self._argument(name, kind))
        return gate if gate and len(gate.terms) == 2 else None

    def _lstm(self, hidden: str) -> Iterator[tuple[list[Affine], "partial[Recurrence]"]]:
        """o * tanh(f * c + i * g)"""
        for o, squashed in self._pairs(hidden, "Mul"):
            for kept, added in self._pairs(self._argument(squashed, "Tanh"), "Add"):
                for f, cell in self._pairs(kept, "Mul"):
                    for i, g in self._pairs(added, "Mul"):
                        found = self._gate(i), self._gate(f), self._gate(g, "Tanh"), self._gate(o)
                        gates = [gate for gate in found if gate]
                        if len(gates) == 4 and len({frozenset(gate.terms) for gate in gates}) == 1:
                            yield gates, partial(self._read_lstm, gates, cell)

    def _read_lstm(self, gates: list[Affine], cell: str) -> Recurrence:
        """Of the two operands, the hidden state is told by its width, its source, or its weights' name."""
        scope, first = self._scope, gates[0]
        fitting = [name for name, matrix in first.terms.items() if len(matrix) == len(first.bias)]
        for is_hidden in (
            lambda name: True,
            lambda name: any(self._argument(b, "Tanh") == cell for _, b in self._pairs(name, "Mul")),
            lambda name: scope.origin(name, *_MOVING) == scope.origin(cell, *_MOVING),
            lambda name: any(word in first.sources[name] for word in ("weight_hh", "recurrent_kernel")),
        ):
            if len(chosen := list(filter(is_hidden, fitting))) == 1:
                (x,) = first.terms.keys() - chosen
                matrices = (np.concatenate([g.terms[name].T for g in gates]) for name in (x, chosen[0]))
                weights = Weights(*matrices, np.concatenate([gate.bias for gate in gates]))  # type: ignore[call-arg]
                return Recurrence(Equations("LSTM"), [weights])
        raise Unrepresentable("the graph does not show which operand of this LSTM step is its hidden state")

    def _gru(self, hidden: str) -> Iterator[tuple[list[Affine], "partial[Recurrence]"]]:
        """(1 - z) * n + z * h, with n = tanh(W x + r * (U h)) or tanh(W x + U (r * h))"""
        for update, candidate, old in self._blends(hidden):
            if (z := self._gate(update)) is None or old not in z.terms:
                continue
            (x,), total = z.terms.keys() - {old}, self._argument(candidate, "Tanh")
            for reset, from_input, from_hidden, reset_after in self._candidates(total, x, old):
                if (r := self._gate(reset)) and r.terms.keys() == z.terms.keys():
                    weights = Weights(
                        np.concatenate([each.terms[x].T for each in (r, z, from_input)]),
                        np.concatenate([r.terms[old].T, z.terms[old].T, from_hidden.terms[old].T]),
                        np.concatenate([r.bias, z.bias, from_input.bias]),
                        np.concatenate([0 * r.bias, 0 * z.bias, from_hidden.bias]),
                    )
                    yield [r], partial(Recurrence, Equations("GRU", reset_after=reset_after), [weights])

    def _blends(self, hidden: str) -> Iterator[tuple[str, str, str]]:
        """(z, n, h)"""
        for first, second in self._pairs(hidden, "Add"):
            for z, factor in self._pairs(first, "Mul"):
                yield from (
                    (z, n, h) for h, n in self._pairs(factor, "Sub") if n == second
                )  # z * (h - n) + n
                for complement, n in self._pairs(second, "Mul"):
                    for one, same in self._pairs(complement, "Sub"):
                        if same == z and np.all(self._scope.constant(one) == 1):
                            yield z, n, factor

    def _candidates(self, total: str, x: str, hidden: str) -> Iterator[tuple[str, Affine, Affine, bool]]:
        """(r, the input's part, the hidden state's part, reset_after)"""
        for first, second in self._pairs(total, "Add"):
            for reset, product in self._pairs(second, "Mul"):
                a, b = self._affine(first), self._affine(product)
                if a and b and [*a.terms] == [x] and [*b.terms] == [hidden]:
                    yield reset, a, b, True
        if (both := self._affine(total)) and len(both.terms) == 2 and x in both.terms:
            (operand,) = both.terms.keys() - {x}
            for reset, old in self._pairs(operand, "Mul"):
                if old == hidden:
                    yield reset, both, Affine({hidden: both.terms[operand]}, 0 * both.bias, {}), False

    def _as_affine(self, name: str) -> Affine | None:
        node = self._scope.producer(name, "MatMul", "Gemm", "Add", "Split", "Slice", "Identity")
        if node is None:
            return None
        if node.op_type in ("MatMul", "Gemm"):
            return self._product(node)
        if node.op_type == "Add":
            return self._sum(name)
        whole = self._affine(node.input[0])
        if whole is None or node.op_type == "Identity":
            return whole
        # Which columns a part holds is found by cutting up their numbers. Rows must stay whole.
        inputs = {each: self._scope.constant(each) for each in filter(None, node.input[1:])}
        known = {each: value for each, value in inputs.items() if value is not None}
        numbers = np.tile(np.arange(len(whole.bias)), (2, 1))
        try:
            part = self._scope.evaluate(node, known | {node.input[0]: numbers})[[*node.output].index(name)]
        except (Unrepresentable, LookupError, ValueError, TypeError):  # it is cut along another dimension
            return None
        return whole.columns(part[0]) if len(part) == 2 else None

    def _product(self, node: onnx.NodeProto) -> Affine | None:
        options, matrix = attributes(node), self._scope.constant(node.input[1])
        if matrix is None or matrix.ndim != 2 or options.get("transA"):
            return None
        matrix = (matrix.T if options.get("transB") else matrix) * options.get("alpha", 1.0)
        source = {node.input[0]: self._scope.origin(node.input[1], *_MOVING)}
        product = Affine({node.input[0]: matrix}, np.zeros(matrix.shape[1], matrix.dtype), source)
        has_bias = len(node.input) > 2 and node.input[2]
        return self._shifted(product, node.input[2], options.get("beta", 1.0)) if has_bias else product

    def _sum(self, name: str) -> Affine | None:
        for first, second in self._pairs(name, "Add"):
            a, b = self._affine(first), self._affine(second)
            if a and not b:
                return self._shifted(a, second)
            if a and b and a.bias.shape == b.bias.shape and not a.terms.keys() & b.terms.keys():
                return Affine(a.terms | b.terms, a.bias + b.bias, a.sources | b.sources)
        return None

    def _shifted(self, affine: Affine, name: str, scale: float = 1.0) -> Affine | None:
        bias = self._scope.constant(name)
        if bias is None or bias.size not in (1, len(affine.bias)) or bias.size not in (*bias.shape[-1:], 1):
            return None
        return affine._replace(bias=affine.bias + scale * bias.reshape(-1))
