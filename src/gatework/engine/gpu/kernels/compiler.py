"""Compiles a listing with Triton, and launches it without the look-ups of a `triton.jit` call."""

import hashlib
import linecache
from collections.abc import Mapping
from functools import cache
from operator import itemgetter
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from gatework.engine.gpu.card import INTERPRETER, Card
from gatework.engine.gpu.kernels import functions
from gatework.engine.gpu.kernels.source import POINTERS, Listing

Grid = tuple[int, int, int]


def function_of(listing: Listing) -> Any:
    # Triton reads a function's source through `inspect`, which looks in `linecache` first.
    filename = f"<{listing.name} {hashlib.sha256(listing.text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(listing.text), None, listing.text.splitlines(keepends=True), filename)
    scope = {**vars(functions), "__name__": __name__, "tl": tl}
    exec(compile(listing.text, filename, "exec"), scope)
    return triton.jit(scope[listing.name])


def compiled_for(listing: Listing, capability: int) -> Any:
    """It needs no GPU. Only pointers' alignment is assumed, so no value of T or B compiles anything."""
    signature = {argument.name.upper(): argument.type for argument in listing.arguments}
    aligned = {
        (n,): [["tt.divisibility", 16]] for n, argument in enumerate(listing.arguments) if argument.aligned
    }
    options = {
        "num_warps": listing.warps,
        "num_stages": 1,  # with more, loads could be moved ahead of the wait for their data
        "launch_cooperative_grid": listing.cooperative,
        "enable_fp_fusion": True,
        # Such a program has its multiprocessor to itself, and without this ptxas may spill most registers.
        "maxnreg": 255 if listing.cooperative else None,
    }
    source = triton.compiler.ASTSource(function_of(listing), signature, {}, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


class Kernel:
    """Compiled for, and loaded on, the current device."""

    def __init__(self, listing: Listing, card: Card) -> None:
        self._compiled = compiled_for(listing, card.capability)
        self._arguments = itemgetter(*(argument.name for argument in listing.arguments))
        self.fits = self._compiled.metadata.shared <= card.shared_bytes
        if self.fits:
            self._compiled[1, 1, 1]  # loads it

    @property
    def spilled_bytes(self) -> int:
        return 4 * self._compiled.n_spills

    def launch(self, grid: Grid, values: Mapping[str, Any]) -> None:
        """On the current stream. `values` has each argument by name; None is a null pointer."""
        self._compiled[grid](*self._arguments(values))


class InterpretedKernel:
    fits, spilled_bytes = True, 0

    def __init__(self, listing: Listing) -> None:
        self.listing, self.function = listing, function_of(listing)

    def arguments(self, values: Mapping[str, Any]) -> list[Any]:
        dtypes = {name: dtype for dtype, name in POINTERS.items()}
        return [
            torch.empty(0, dtype=dtypes[type], device="cpu") if values[name] is None else values[name]
            for name, type, _ in self.listing.arguments
        ]

    def launch(self, grid: Grid, values: Mapping[str, Any]) -> None:
        self.function[grid](*self.arguments(values))


@cache
def kernel_for(listing: Listing, card: Card, device: torch.device) -> Kernel | InterpretedKernel:
    """Layers that differ only in their input size share their time loops."""
    return InterpretedKernel(listing) if card is INTERPRETER else Kernel(listing, card)
