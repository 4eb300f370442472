"""The recurrent product of a team with small tiles, without a barrier.

At a counter, a step costs a fence and three trips to the L2 cache. Here each float32 carries a tag in its
lowest bit, and its reader loads it until the tag is this step's, which takes one store and one load. Even and
odd steps have a slot each, and the tag flips whenever a slot is used again. No slot is overwritten too early:
a program sends step t + 2 only when it has step t + 1 from all others, who had then read step t.

A slot is a list of tiles of rows by units. Forwards, each program sends its tile of the state to all.
Backwards, it multiplies its own gates' gradients, and sends each program that one's tile of the partial sum.
An LSTM's gradients themselves would be four times as many words.
"""

from collections.abc import Sequence

from gatework.engine.gpu.geometry import Matrix
from gatework.engine.gpu.kernels import polling
from gatework.engine.gpu.kernels.frame import Frame
from gatework.engine.gpu.tiles import COUNTER_STRIDE


class Mailbox:
    def __init__(self, frame: Frame, matrix: Matrix) -> None:
        self._frame, self._matrix, partition = frame, matrix, frame.partition
        self._rows, self._units, self._team = frame.rows, partition.tiles.units, partition.team
        self._tile, self._threads = self._rows * self._units, 32 * partition.tiles.warps
        self._chunk, self._held = partition.chunk(matrix), f"{matrix.name}_chunks"
        self._chunk_starts = range(0, self._team * self._tile, self._chunk * self._rows)
        self._slot = f"counter + {COUNTER_STRIDE} + (turn & 1) * {partition.mailbox_words // 2}"
        frame.line("turn = 2")  # the first tag is 1, since the slots start as zeros

    def send_state(self, operand: str, is_read: str) -> None:
        """The last state of a block of rows is not read, and must not take a turn."""
        frame = self._frame
        tile = f"r * {self._units} + tl.arange(0, {self._units})[None, :]"
        place = f"{self._slot} + tl.program_id(0) * {self._tile} + ({tile})"
        frame.store((place, is_read), f"tagged({operand}, turn >> 1)")

    def forward_product(self) -> str:
        """Wait for the team's states, and multiply."""
        frame, units, k = self._frame, self._units, f"tl.arange(0, {self._chunk})[None, :]"
        places = f"{self._slot} + ({k} // {units} * {self._tile} + {k} % {units} + r * {units})"
        total, parts = "None", frame.partition.parts(self._matrix)
        for index, rows in enumerate(self._receive(places, self._chunk * self._rows, self._chunk_starts)):
            factors = f"{rows}.to({frame.narrow}), {self._held}[{index}]"
            total = frame.let(f"add_product({factors}, {total}, {parts}, {frame.precision})")
        return frame.let(f"finished_product({total}, {parts})")

    def send_partial_sums(self, operand: str) -> None:
        frame, own = self._frame, f"{self._slot} + tl.program_id(0) * {self._team * self._tile}"
        for index, start in enumerate(self._chunk_starts):
            sums = frame.let(f"add_product({operand}, {self._held}[{index}], None, 1, {frame.precision})")
            place = f"{own} + {start} + tl.arange(0, {self._chunk * self._rows})"
            frame.line(f"tl.store({place}, tagged(in_tiles({sums}, {self._units}), turn >> 1))")

    def backward_product(self) -> str:
        """Wait for the team's partial sums, and add them up, always in the same order."""
        sender, team = self._team * self._tile, self._team
        groups = self._groups()
        places = f"{self._slot} + tl.program_id(0) * {self._tile}"
        if groups > 1:
            places += f" + tl.arange(0, {groups})[:, None] * {sender} + tl.arange(0, {self._tile})[None, :]"
        else:
            places += f" + (r * {self._units} + tl.arange(0, {self._units})[None, :])"
        terms = self._receive(places, groups * self._tile, range(0, team * sender, groups * sender))
        while len(terms) > 1:
            terms = [self._frame.let(" + ".join(terms[n : n + 2])) for n in range(0, len(terms), 2)]
        if groups == 1:
            return terms[0]
        return self._frame.let(f"tl.reshape(tl.sum({terms[0]}, 0), ({self._rows}, {self._units}))")

    def _groups(self) -> int:
        """Where a tile has fewer words than the program has threads, groups of them share the senders."""
        return min(max(self._threads // self._tile, 1), self._team & -self._team)

    def _receive(self, places: str, words: int, offsets: Sequence[int]) -> list[str]:
        frame, pack = self._frame, max(words // self._threads, 1)
        found = frame.let(polling.until_tagged(places, offsets, pack, "turn >> 1", frame.limits()))
        frame.line("tl.debug_barrier()")  # all threads have read this step before any sends the next
        frame.line("turn += 1")
        return [f"untagged({found}[{index}])" for index in range(len(offsets))]
