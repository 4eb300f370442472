"""Structs of 64-bit words, declared once as `NamedTuple`s, which Python writes and kernels read by name.

A field is an integer, a float, an `Address`, a nested struct of those, or a `Sequence` of nested structs.
A list takes two words, its length and its offset, and its entries follow the struct's fixed fields.
"""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from gatework.engine.cpu.codegen.ir import F64, I64, Index, Pointer, Value

Address = Annotated[Any, "address"]  # 0 where there is nothing


class _Field(NamedTuple):
    offset: int
    kind: Any  # for a list, that of its entries
    is_list: bool = False


@cache
def _fields(struct: Any) -> dict[str, _Field]:
    fields, offset = {}, 0
    for name, kind in get_type_hints(struct, include_extras=True).items():
        is_list = kind != Address and get_origin(kind) is not None
        fields[name] = _Field(offset, get_args(kind)[0] if is_list else kind, is_list)
        offset += 2 if is_list else _size(kind)
    return fields


@cache
def _size(kind: Any) -> int:
    """In words, without the entries of lists."""
    if not hasattr(kind, "_fields"):
        return 1
    return sum(2 if field.is_list else _size(field.kind) for field in _fields(kind).values())


def to_words(struct: Any) -> list[Any]:
    words: list[Any] = []
    entries: list[Any] = []
    kind: Any = type(struct)
    for (name, field), value in zip(_fields(kind).items(), struct, strict=True):
        if not field.is_list and not hasattr(field.kind, "_fields"):
            words.append(array("q", array("d", [value]).tobytes())[0] if field.kind is float else value)
            continue
        if field.is_list:
            words += [len(value), _size(kind) + len(entries)]
        for item in value if field.is_list else [value]:
            if type(item) is not field.kind:
                raise TypeError(f"{name} takes {field.kind.__name__}, not {type(item).__name__}")
            (entries if field.is_list else words).extend(to_words(item))
    return words + entries


def _load(kind: Any, place: Pointer) -> Any:
    if hasattr(kind, "_fields"):
        return kind(*(_load(field.kind, place + field.offset) for field in _fields(kind).values()))
    if kind is float:
        return place.to(F64)[0]
    return place.pointer_at(0) if kind == Address else place[0]


_assumed: dict[Any, dict[str, Any]] = {}  # guarded by the compiler's lock


@contextmanager
def assuming(struct: Any, **constants: Any) -> Iterator[None]:
    """Routines that are written meanwhile read these in place of the struct's fields. For exported code."""
    _assumed[struct] = constants
    try:
        yield
    finally:
        del _assumed[struct]


class StructView:
    """A kernel's view of a struct: reading an attribute emits a load."""

    def __init__(self, struct: Any, table: Pointer) -> None:
        self._fields, self.table = _fields(struct), table.to(I64)
        self.__dict__.update(_assumed.get(struct, {}))
        self.end = self.table + _size(struct)  # of the fixed fields

    def __getattr__(self, name: str) -> Any:
        field = self._fields[name]
        if not field.is_list:
            return _load(field.kind, self.table + field.offset)
        is_first = field is next(each for each in self._fields.values() if each.is_list)
        start = self.end if is_first else self.table + self.table[field.offset + 1]
        return ListView(field.kind, start, self.table + field.offset)

    def address_of(self, name: str) -> Pointer:
        return self.table + self._fields[name].offset

    def store(self, **values: Any) -> None:
        for name, value in values.items():
            self.table[self._fields[name].offset] = value


class ListView:
    def __init__(self, kind: Any, start: Pointer, length: Pointer) -> None:
        self._kind, self._start, self._length = kind, start, length

    @property
    def length(self) -> Value:
        return self._length[0]

    def __getitem__(self, index: Index) -> Any:
        return _load(self._kind, self._start + index * _size(self._kind))
