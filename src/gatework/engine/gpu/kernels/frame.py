"""What surrounds a step in both kernels: the loops over rows and steps, and where each tensor's tile lies.

In the text, `r` counts a tile's rows, `rows` are those of the batch, and `first` is the first of them.
`units` and `width` are the program's units within its lane. A step has a `time`, a `size` (how many rows of
the batch it has) and `at`, the position of row `first`. With the suffix NEXT, they are the following step's.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from gatework.engine.gpu.geometry import Axis
from gatework.engine.gpu.kernels.source import TYPES, Listing, Source, both
from gatework.engine.gpu.tiles import Partition

NOW, NEXT = "", "_next"
Place = tuple[str, str]  # a tile's addresses, and which of them exist


class Frame(Source):
    def __init__(self, name: str, partition: Partition) -> None:
        super().__init__(name)
        self.partition, self.geometry = partition, partition.geometry
        self.spec, self.program, self.rows = (
            self.geometry.spec,
            self.geometry.spec.program,
            partition.tiles.rows,
        )
        self.narrow = f"tl.{TYPES[self.spec.narrow]}"
        self.precision = repr("tf32" if self.spec.tf32 else "ieee")
        self.batch, self.steps = self.number("batch"), self.number("steps")
        self._prefetched: dict[str, Callable[[], str]] = {}
        self._begin()

    def finished(self) -> Listing:
        return self.listing(self.partition.tiles.warps, self.geometry.cooperates)

    def _begin(self) -> None:
        geometry = self.geometry
        self.let(f"tl.arange(0, {self.rows})[:, None]", "r")
        for axis in dict.fromkeys([geometry.units, geometry.width]):
            self.let(f"{self.indices(axis)}[None, :]", axis.name)
        self.let(f"{self.number('first_lane')} + tl.program_id(2)" if geometry.lanes > 1 else "0", "lane")
        self.line(f"direction = lane // {geometry.heads}")
        self.line(f"head = lane % {geometry.heads}")
        self.let(f"(direction + {self.number('reverse')} + {int(self.partition.backward)}) % 2", "descends")
        if geometry.cooperates:
            self.let("lane * tl.num_programs(1) + tl.program_id(1)", "team")
            self.let(
                f"{self.pointer('meeting', torch.int32)} + team * {self.partition.team_words}", "counter"
            )
            self.line("goal, parity = 0, 0")

    def limits(self) -> str:
        """The arguments that bound a wait."""
        return f"{self.number('patience')}, {self.pointer('timed_out', torch.int32)}"

    @contextmanager
    def row_blocks(self) -> Iterator[None]:
        count = f"tl.cdiv({self.batch}, {self.rows})"
        with self.block(f"for block in range(tl.program_id(1), {count}, tl.num_programs(1))"):
            self.let(f"block * {self.rows}", "first")
            self.let("first + r", "rows")
            count = self.steps
            if self.spec.packed:  # the first row is the longest
                count = f"tl.load({self._offsets} + {self.steps} + 1 + first).to(tl.int32)"
            self.let(count, "count")
            self.line("start, sign = descends * (count - 1), 1 - 2 * descends")
            yield

    @contextmanager
    def time_loop(self) -> Iterator[None]:
        """`prefetch("0")` comes before it, and `prefetch("step + 1")` within it."""
        with self.block("for step in range(count)"):
            for name in ("time", "at", *["size"] * self.spec.packed, *self._prefetched):
                self.let(name + NEXT, name)
            yield

    def ahead(self, name: str, place: Callable[[str], Place]) -> str:
        """Have a tile loaded a step before it is used."""
        self._prefetched[name] = lambda: "tl.load({}, {}, 0)".format(*place(NEXT))
        return name

    def locate(self, step: str) -> None:
        """Work out where the NEXT step is."""
        self.let(f"start + ({step}) * sign", "time_next")
        if self.spec.packed:
            begin, end = (
                self.let(f"tl.load({self._offsets} + time_next + {n}, {step} < count, 0)") for n in (0, 1)
            )
            self.line(f"at_next, size_next = {begin} + first, ({end} - {begin}).to(tl.int32)")
        else:
            self.let(f"time_next.to(tl.int64) * {self.batch} + first", "at_next")
            self.let(f"tl.where({step} < count, {self.batch}, 0)", "size_next")

    def prefetch(self, step: str, but: str = "") -> None:
        self.locate(step)
        for name in self._prefetched:
            if name != but:
                self.fetch(name)

    def fetch(self, name: str) -> None:
        self.let(self._prefetched[name](), name + NEXT)

    @property
    def _offsets(self) -> str:
        return self.pointer("offsets", torch.int64)

    def size(self, when: str) -> str:
        return f"size{when}" if when == NEXT or self.spec.packed else self.batch

    def exist(self, when: str) -> str:
        return f"rows < {self.size(when)}"

    def prefetch_flags(self) -> None:
        for name, is_given in [("present", self.spec.masked), ("reset", self.spec.resets)]:
            if is_given:
                flags = self.pointer(name, torch.int8, aligned=False)
                self.ahead(name, lambda when, flags=flags: (f"{flags} + at{when} + r", self.exist(when)))  # type: ignore[misc]

    def real(self, when: str) -> str:
        """The rows that take this step. Empty if all that exist do."""
        if self.spec.masked:
            return f"present{when} != 0"
        return self.exist(when) if self.spec.packed else ""

    def unless_reset(self, when: str) -> str:
        return f"reset{when} == 0" if self.spec.resets else ""

    def inside(self, axis: Axis) -> str:
        """The units that are not padding. Empty if all are."""
        covered = self.partition.span(axis) * self.partition.team
        return f"{axis.name} < {axis.size}" if axis.size < covered else ""

    def indices(self, axis: Axis, slots: int = 1) -> str:
        span = self.partition.span(axis) * slots
        return f"(tl.program_id(0) * {span} + tl.arange(0, {span}))"

    def tile(self, value: str, axis: Axis) -> str:
        """Constants, parameters and row statistics have smaller shapes."""
        return f"tl.broadcast_to({value}, ({self.rows}, {self.partition.span(axis)}))"

    def state_axis(self, index: int) -> Axis:
        return self.geometry.units if index else self.geometry.width

    def load(self, place: Place) -> str:
        return self.let("tl.load({}, {}, 0).to(tl.float32)".format(*place))

    def store(self, place: Place, value: str) -> None:
        self.line(f"tl.store({place[0]}, {value}, {place[1]})")

    def in_buffer(self, name: str, axis: Axis, when: str, slots: int = 1, at: str = "") -> Place:
        """In one of the narrow buffers with a row for each position."""
        width = axis.padded * slots
        stride, columns = self.geometry.lanes * width, f"{self.indices(axis, slots)}[None, :]"
        start = f"{self.pointer(name, self.spec.narrow)} + ({at or 'at' + when} * {stride} + lane * {width})"
        overhangs = self.partition.span(axis) * self.partition.team > axis.padded
        return f"{start} + (r * {stride} + {columns})", both(
            self.exist(when), f"{columns} < {width}" * overhangs
        )

    def in_plane(self, index: int, when: str) -> Place:
        geometry, width = self.geometry, self.geometry.units.padded
        stride = len(geometry.in_planes) * geometry.lanes * width
        start = f"at{when} * {stride} + ({index * geometry.lanes} + lane) * {width}"
        return f"{self.pointer('planes', torch.float32)} + ({start}) + (r * {stride} + units)", self.exist(
            when
        )

    def in_statistics(self, index: int, when: str) -> Place:
        count, lanes = len(self.geometry.statistics), self.geometry.lanes
        place = f"((at{when} + r) * {count} + {index}) * {lanes} + lane"
        return f"{self.pointer('statistics', torch.float32)} + ({place})", self.exist(when)

    def in_parameters(self, name: str, block: int, row: str = "0") -> str:
        geometry, blocks = self.geometry, self.program.parameter_blocks
        line = (
            f"((({row}) * {self.spec.directions} + direction) * {blocks} + {block}) * {geometry.heads} + head"
        )
        return f"{self.pointer(name, torch.float32)} + ({line}) * {geometry.units.padded} + units"

    def in_state(self, name: str, axis: Axis, dtype: torch.dtype | None = None) -> Place:
        """In a (directions, B, ·) tensor."""
        pointer = self.pointer(name, dtype or self.spec.dtype)
        row = f"direction.to(tl.int64) * {self.batch} + first"
        return self._unpadded(pointer, row, "r", axis, self.batch)

    def in_record(self, name: str, when: str) -> Place:
        """In a (directions, positions, H) tensor."""
        row = f"direction * {self.number('positions', 'i64')} + at{when}"
        return self._unpadded(
            self.pointer(name, self.spec.dtype), row, "r", self.geometry.units, self.size(when)
        )

    def in_output(self, name: str, when: str) -> Place:
        """In a tensor that is laid out like x, with the directions side by side."""
        (row, rows), count = self._like_x(when), self.spec.directions
        row, rows = f"({row}) * {count} + direction", f"({rows}) * {count}"
        return self._unpadded(
            self.pointer(name, self.spec.dtype), row, rows, self.geometry.width, self.size(when)
        )

    def in_extra_gradient(self, index: int) -> Place:
        """Each direction has its own, laid out like x."""
        (row, rows), pointer = self._like_x(NOW), self.pointer(f"extra_gradient{index}", self.spec.dtype)
        row = f"direction * {self.number('positions', 'i64')} + {row}"
        return self._unpadded(pointer, row, rows, self.geometry.units, self.size(NOW))

    def in_extra(self, index: int, when: str) -> Place:
        units, name = self.geometry.units, f"extra{index}"
        step = f"(at{when} - first)" if self.spec.packed else f"time{when}"
        step_stride, row_stride = (self.number(f"{name}_{side}_stride", "i64") for side in ("step", "row"))
        pointer = self.pointer(name, self.spec.dtype, aligned=False)
        place = f"{pointer} + {step} * {step_stride} + rows * {row_stride}"
        if not self.spec.wide_extras[index]:
            return place, self.exist(when)
        return f"{place} + (head * {units.size} + units)", both(self.exist(when), self.inside(units))

    def _like_x(self, when: str) -> tuple[str, str]:
        if self.spec.batch_major:
            return f"time{when}.to(tl.int64)", f"rows.to(tl.int64) * {self.steps}"
        return f"at{when}", "r"

    def _unpadded(self, pointer: str, row: str, rows: str, axis: Axis, size: str) -> Place:
        """In a tensor of the caller's, which may be left out. `row` is one number, and `rows` add to it."""
        width = axis.size * self.geometry.heads
        place = f"{pointer} + (({row}) * {width} + head * {axis.size}) + (({rows}) * {width} + {axis.name})"
        return place, both(f"rows < if_given({pointer}, {size})", self.inside(axis))

    def apart(self, value: str, axis: Axis, slots: int) -> list[str]:
        """A tile with its slots side by side, as a tile for each slot."""

        def halves(value: str, slots: int) -> list[str]:
            if slots == 1:
                return [value]
            name = self.let(f"tl.split({value})")
            even, odd = (halves(f"{name}[{half}]", slots // 2) for half in (0, 1))
            return [each for pair in zip(even, odd, strict=True) for each in pair]

        shape = (self.rows, self.partition.span(axis), *[2] * (slots.bit_length() - 1))
        return halves(self.let(f"tl.reshape({value}, {shape})" if slots > 1 else value), slots)

    def together(self, values: Sequence[str | None], axis: Axis) -> str:
        """The inverse of `apart`, in the narrow dtype. Slots without a value hold 0."""

        def joined(values: Sequence[str | None]) -> str:
            if len(values) > 1:
                return f"tl.join({joined(values[::2])}, {joined(values[1::2])})"
            return self.tile(values[0] or "tl.zeros((1, 1), tl.float32)", axis)

        shape = (self.rows, self.partition.span(axis) * len(values))
        value = f"tl.reshape({joined(values)}, {shape})" if len(values) > 1 else joined(values)
        return self.let(f"{value}.to({self.narrow})")
