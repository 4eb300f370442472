"""Builds the text of a kernel, together with its list of arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

TYPES = {torch.float32: "float32", torch.bfloat16: "bfloat16", torch.float16: "float16"}
POINTERS = {
    torch.float32: "*fp32",
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.int8: "*i8",
    torch.int32: "*i32",
    torch.int64: "*i64",
}


class Argument(NamedTuple):
    name: str  # by which the host supplies it
    type: str  # in Triton's notation
    aligned: bool = False  # to 16 bytes


class Listing(NamedTuple):
    name: str
    text: str
    arguments: tuple[Argument, ...]
    warps: int
    cooperative: bool


class Source:
    def __init__(self, name: str) -> None:
        self._name, self._lines, self._depth = name, list[str](), 1
        self._arguments: dict[str, Argument] = {}

    def pointer(self, name: str, dtype: torch.dtype, aligned: bool = True) -> str:
        """Declare an argument, and return its name in the text."""
        self._arguments[name] = Argument(name, POINTERS[dtype], aligned)
        return name.upper()

    def number(self, name: str, type: str = "i32") -> str:
        self._arguments[name] = Argument(name, type)
        return name.upper()

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def let(self, expression: str, name: str = "") -> str:
        name = name or f"v{len(self._lines)}"
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def listing(self, warps: int, cooperative: bool = False) -> Listing:
        header = f"def {self._name}({', '.join(name.upper() for name in self._arguments)}):"
        text = "\n".join([header, *self._lines, ""])
        return Listing(self._name, text, tuple(self._arguments.values()), warps, cooperative)


def both(*conditions: str) -> str:
    """Those that are not empty, joined by "and"."""
    return " & ".join(f"({condition})" for condition in conditions if condition)


def where(condition: str, chosen: str, otherwise: str = "0.0") -> str:
    """An empty condition always holds."""
    return f"tl.where({condition}, {chosen}, {otherwise})" if condition else chosen
