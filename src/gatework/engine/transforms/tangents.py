"""Forward-mode and second derivatives, as a call of the tangent cell."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from gatework.cells.transforms import tangent_cell
from gatework.engine.call import Setup, Tensors
from gatework.engine.transforms.sweep_call import Outcome, Parts, SweepCall


def along(
    run: Callable[[SweepCall], Outcome], call: SweepCall, tangents: Tensors, incoming: Tensors
) -> Outcome:
    """The results' tangents, and the gradients of `<call.incoming, those tangents> + <incoming, results>`.

    `tangents` has one for each tensor, or None for zeros.
    """
    call = call.with_states()
    setup, hidden = call.spec.setup, call.spec.setup.hidden
    value, tangent, needed = (Parts.of(setup, each) for each in (call.tensors, tangents, call.spec.needed))
    of_weights = any(each is not None for each in tangent.weights()[1:])
    cell = tangent_cell(setup.program, of_weights)

    # The input products' tangents need no recurrence, so they are side inputs.
    pairs = [(tangent.x, value.weight_ih), (value.x, tangent.weight_ih)]
    sums = _sum(*(linear(x, weight) for x, weight in pairs if x is not None and weight is not None))
    if sums is None:
        sums = value.x.new_zeros(()).expand(*value.x.shape[:-1], len(value.weight_ih))
    gates = sums.split(hidden, -1)
    through_sums = (needed.x and tangent.weight_ih is not None, needed.weight_ih and tangent.x is not None)

    matrices, parameters = _candidates(value.matrices, value.weight_hh, hidden), value.parameters
    of_blocks = needed.weight_hh * setup.program.recurrent_gates
    needed_matrices = [*needed.matrices, *of_blocks, *[False] * len(matrices)]
    if of_weights:
        filled = _filled(tangent.matrices, value.matrices), _filled(tangent.weight_hh, value.weight_hh)
        matrices += _candidates(*filled, hidden)
        parameters = parameters + _filled(tangent.parameters, parameters)
    tensors = value._replace(
        states=value.states + _filled(tangent.states, value.states),
        extras=[*value.extras, *_filled(tangent.extras, value.extras, dense=False), *gates],
        matrices=[matrices[index] for index in cell.matrices],
        parameters=parameters,
    )
    wanted = needed._replace(
        states=needed.states + [False] * len(value.states),
        extras=needed.extras + [False] * len(value.extras) + [any(through_sums)] * len(gates),
        matrices=[needed_matrices[index] for index in cell.matrices],
        parameters=needed.parameters + [False] * (len(parameters) - len(value.parameters)),
    )
    spec = call.spec.derive(cell, wanted.flat(), later=False, kept={})
    results, gradients = run(
        SweepCall(spec, call.masks, tensors.flat(), _joined(setup, incoming, call.incoming))
    )

    # From the gradients of the tangent cell's tensors back to those of the call's.
    found = Parts.of(spec.setup, gradients)
    x, weight_ih = found.x, found.weight_ih
    if any(through_sums):
        of_sums = torch.cat(found.extras[-len(gates) :], -1)
        if through_sums[0]:
            x = x + of_sums @ tangent.weight_ih
        if through_sums[1]:
            weight_ih = weight_ih + of_sums.flatten(0, 1).T @ tangent.x.flatten(0, 1)
    of_candidates: list[Any] = [None] * len(needed_matrices)
    for index, gradient in zip(cell.matrices, found.matrices, strict=True):
        of_candidates[index] = _sum(of_candidates[index], gradient)
    of_candidates = [
        torch.zeros_like(matrix) if need and gradient is None else gradient
        for matrix, gradient, need in zip(matrices, of_candidates, needed_matrices, strict=False)
    ]
    count, weight_hh = len(value.matrices), found.weight_hh
    if any(needed.weight_hh):
        weight_hh = [weight_hh[0] + torch.cat(of_candidates[count:][: len(of_blocks)])]
    own = Parts(
        x,
        found.states[: len(value.states)],
        found.extras[: len(value.extras)],
        weight_ih,
        weight_hh,
        of_candidates[:count],
        found.parameters[: len(value.parameters)],
    )
    return _tangents_among(setup, results), own.flat()


def _sum(*terms: Tensor | None) -> Any:
    given = [term for term in terms if term is not None]
    return sum(given[1:], given[0]) if given else None


def _filled(tangents: Tensors, values: Tensors, dense: bool = True) -> list[Tensor]:
    return [
        value.new_zeros(value.shape if dense else ()).expand(value.shape) if tangent is None else tangent
        for tangent, value in zip(tangents, values, strict=True)
    ]


def _candidates(matrices: Tensors, weight_hh: Tensors, hidden: int) -> list[Tensor]:
    return [*matrices, *(block for weight in weight_hh for block in weight.split(hidden))]


# The tangent cell's results are: the output; the final states, and their tangents; the cell's records, and
# their tangents; each state but the first at every step, and the tangents of all states.


def _counts(setup: Setup) -> tuple[int, int]:
    return len(setup.program.states), len(setup.program.cell.records) if setup.traced else 0


def _joined(setup: Setup, of_values: Tensors, of_tangents: Tensors) -> list[Any]:
    """The gradients of the tangent cell's results."""
    states, records = _counts(setup)
    (output, finals, recorded, steps), (tangent_output, *of_others) = (
        (
            each[0],
            each[1 : 1 + states],
            each[1 + states :][:records],
            each[1 + states + records :] or [None] * (states - 1),
        )
        for each in (of_values, of_tangents)
    )
    tangent_finals, tangent_recorded, tangent_steps = of_others
    as_record = None if tangent_output is None else tangent_output[None]
    return [output, *finals, *tangent_finals, *recorded, *tangent_recorded, *steps, as_record, *tangent_steps]


def _tangents_among(setup: Setup, results: list[Tensor]) -> list[Tensor]:
    states, records = _counts(setup)
    output, *steps = results[-states:]
    finals, recorded = results[1 + states :][:states], results[1 + 2 * states + records :][:records]
    return [output[0], *finals, *recorded, *(steps if setup.traced else ())]
