"""A kernel's only argument is this table of 64-bit integers, in device memory.

So T, B and addresses are in no compile key, and one CUDA graph serves every call. Tensors are
contiguous and float32, except those marked "narrow", which have the products' dtype.
"""

from typing import Any, NamedTuple


class Table(NamedTuple):
    first: Any  # the step at which the next launch begins
    arrived: Any  # the persistent kernel's counter
    steps: Any
    batch: Any
    reverse: Any
    zoneout: Any  # as `noise.threshold`
    flags: Any  # (T, B) int8: 1 if the step is real, plus 2 if a reset comes before it
    keys: Any  # (T, B) int32: `noise.row_key`
    keep: Any  # (B, width): recurrent dropout's factors
    weight_hh: Any  # narrow
    weight_hr: Any  # narrow
    parameters: Any  # (blocks, H)
    input_sums: Any  # narrow (T, B, gates * H); backwards, their gradients
    hidden_sums: Any  # (B, gates * H); backwards, narrow (T, B, gates * H) gradients
    hidden: Any  # (2, B, width): steps read one half and write the other; backwards, (B, width) gradients
    memory: Any  # (states - 1, B, H), or their gradients
    output: Any  # (T, B, width), or its gradient
    records: Any  # (records, T, B, H), or their gradients
    previous: Any  # (T, B, width): the hidden state before each step, 0 where that is masked
    unprojected: Any  # (T, B, H)
    tape: Any  # (saved, T, B, H)
    statistics: Any  # (saved per row, T, B)
    projected_gradient: Any = 0  # (T, B, width)
    unprojected_gradient: Any = 0  # (B, H)
    parameter_gradients: Any = 0  # (blocks, B, H), summed over rows afterwards so that no atomics are needed
