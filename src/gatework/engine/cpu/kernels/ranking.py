"""Sorts a ragged batch's rows by length. In NumPy, that would take longer than a small layer's call."""

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I64, Pointer, Value, Variable, loop, select, when

INVALID = -1


def table_words(batch: int, steps: int) -> int:
    """A table holds `Ragged`'s ranks, then its offsets, and then room to work in. It starts as zeros."""
    return 4 * batch + 2 * (steps + 1)


@routine
def from_lengths(table: Pointer, lengths: Pointer, batch: Value, steps: Value) -> Value:
    """Fills the table by a counting sort. Returns the total length, or `INVALID`."""
    ranks, lengths, errors = table.to(I64), lengths.to(I64), Variable(0)
    offsets = ranks + 3 * batch
    counts = offsets + (steps + 1)  # of the rows of each length, and later of the longer ones

    def length_of(row: Value) -> Value:
        return ir.at_most(ir.at_least(lengths[row], 0), steps)

    with loop(0, batch) as row:
        errors.add(select(length_of(row) == lengths[row], 0, 1))
        counts[length_of(row)] += 1
    longer = Variable(batch)
    with loop(0, steps + 1) as step:
        longer.add(0 - counts[step])
        counts[step] = longer.get()
        with when(step < steps):
            offsets[step + 1] = offsets[step] + longer.get()
    with loop(0, batch) as row:
        length = length_of(row)
        entry = ranks + 3 * counts[length]
        entry[0], entry[1] = row, length
        counts[length] += 1
    with loop(1, batch) as rank:
        above = ranks + 3 * (rank - 1)
        ranks[3 * rank + 2] = above[1] + above[2]
    return select(errors.get() == 0, offsets[steps], INVALID)


@routine
def from_batch_sizes(table: Pointer, sizes: Pointer, batch: Value, steps: Value) -> Value:
    """As `from_lengths`, from the number of rows at each step, of which the first is `batch`."""
    sizes, lengths = sizes.to(I64), table.to(I64) + (3 * batch + 2 * (steps + 1))
    known, total = Variable(0), Variable(0)  # the rows whose last step has been seen
    with loop(0, steps) as turn:
        size = sizes[steps - 1 - turn]
        with ir.branch((size < ir.at_least(known.get(), 1)) | (size > batch)) as (then, otherwise):
            with then:
                total.set(INVALID)
            with otherwise:
                with loop(known.get(), size) as row:
                    lengths[row] = steps - turn
                known.set(size)
    with when(total.get() != INVALID):
        total.set(from_lengths(table, lengths, batch, steps))
    return total.get()
