"""The kernels that serve all calls with one `Spec` and a similar batch size."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch

from gatework.engine.gpu.card import Card
from gatework.engine.gpu.geometry import Geometry, geometry_for
from gatework.engine.gpu.spec import Spec
from gatework.engine.gpu.tiles import Partition, Tiles, ever_smaller, tiles_for

_MOST_SPILLED_BYTES = 1024  # for each thread. A stack of kilobytes has cost a factor of ten


class KernelError(RuntimeError):
    """A kernel does not fit, does not launch, or is wrong. The message follows "the Triton kernels"."""


class Launchable(NamedTuple):
    kernel: Any
    programs: int = 0  # of a packing kernel
    partition: Any = None  # of a time loop
    partial_floats: int = 0

    def launch(self, grid: tuple[int, int, int], values: Mapping[str, Any]) -> None:
        try:
            self.kernel.launch(grid, values)
        except RuntimeError as error:  # such as a cooperative launch that does not fit on a shared card
            raise KernelError(f"could not be launched ({error})") from error


class Plan:
    """It is cheap to make. `first_use.obstacle` loads and checks its kernels.

    Attributes:
        is_checked: whether the kernels have been tried on this device.
        failure: why they must not run, or "".
    """

    pack: Launchable
    forward: Launchable
    backward: Launchable
    unpack: Launchable

    def __init__(self, geometry: Geometry, device: torch.device, *tiles: Tiles) -> None:
        self.geometry, self.spec, self.device, self._tiles = geometry, geometry.spec, device, tiles
        self.is_checked, self.failure = bool(geometry.obstacle), geometry.obstacle
        self.device_index = device.index if device.type == "cuda" else -1  # as `torch.cuda.device` takes it
        self.setup, program = self.spec.setup(), self.spec.program
        self.weight_shapes = self.setup.weight_shapes() * self.spec.directions
        self.first_extra = 1 + len(program.states)
        self.first_weight = self.first_extra + len(program.extras)

    def load(self) -> None:
        """Compile the kernels, or fetch them from Triton's cache on disk."""
        self.pack, self.forward = self._packing(False), self._time_loop(False)
        if self.spec.training:
            self.unpack, self.backward = self._packing(True), self._time_loop(True)

    def _packing(self, unpacks: bool) -> Launchable:
        from gatework.engine.gpu.kernels import compiler, packing

        source = packing.Packing(self.geometry, unpacks)
        return Launchable(
            compiler.kernel_for(source.listing(4), self.geometry.card, self.device), source.programs
        )

    def _time_loop(self, is_backward: bool) -> Launchable:
        from gatework.engine.gpu.kernels import backward, compiler, forward

        fitting = []
        for tiles in ever_smaller(self.geometry, self._tiles[is_backward]):
            partition = Partition(self.geometry, tiles, is_backward)
            source = backward.Backward(partition) if is_backward else forward.Forward(partition)
            kernel = compiler.kernel_for(source.finished(), self.geometry.card, self.device)
            if kernel.fits:
                fitting.append(Launchable(kernel, 0, partition, source.partial_floats))
                if kernel.spilled_bytes <= _MOST_SPILLED_BYTES:
                    break
        if not fitting:
            raise KernelError("do not fit in shared memory")
        return min(fitting, key=lambda each: each.kernel.spilled_bytes)


_plan_with = cache(Plan)


@lru_cache(maxsize=1024)
def plan_for(spec: Spec, batch: int, card: Card, device: torch.device) -> Plan:
    geometry = geometry_for(spec, card)
    return _plan_with(
        geometry, device, *(tiles_for(geometry, batch, bool(n)) for n in range(1 + spec.training))
    )
