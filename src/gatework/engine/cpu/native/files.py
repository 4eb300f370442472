"""The object file and its C header."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import NamedTuple

from gatework.base.errors import InputError
from gatework.base.output import atomic_write, check_writable
from gatework.base.overwriting import FilePath, Kind
from gatework.engine.cpu.native.module import Memory
from gatework.engine.cpu.native.stage import Pipeline

OBJECT = Kind("an object file", rb"\x7fELF|\xcf\xfa\xed\xfe|\x00asm|\x64[\x86\xaa]")
HEADER = Kind("a header that Gatework wrote", rb"/\* Written by Gatework")


class Files(NamedTuple):
    """The paths of an export."""

    object: Path
    header: Path

    @classmethod
    def at(cls, path: FilePath) -> "Files":
        """Refuses what cannot be written, before any work is done."""
        path = Path(path).expanduser()
        name = path.stem if path.suffix in (".o", ".h") else path.name
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(
                f"The name {name!r} starts the names of the C functions, so it can have only letters, digits "
                "and underscores, and no digit first. Choose another, such as my_model."
            )
        files = cls(path.with_name(f"{name}.o"), path.with_name(f"{name}.h"))
        check_writable(files.object, OBJECT)
        check_writable(files.header, HEADER)
        return files

    @property
    def name(self) -> str:
        return self.object.stem

    def write(self, code: bytes, header: str) -> None:
        with atomic_write(self.header, HEADER) as text, atomic_write(self.object, OBJECT) as binary:
            text.write(header.encode("ascii"))
            text.flush()
            binary.write(code)


class Interface(NamedTuple):
    """What a header says of one model. In the text, `$` stands for the prefix of its macros."""

    about: str  # what `run` does, with the shapes of its arguments
    macros: Mapping[str, int | float]
    x_type: str = "float"
    extras: Sequence[str] = ()  # the names of further arguments
    tables: Mapping[str, Sequence[str] | Sequence[int]] = {}


def header(pipeline: Pipeline, precision: str, interface: Interface) -> str:
    name, target, prefix = pipeline.name, pipeline.target, pipeline.name.upper()
    macros = {"STATE_SIZE": Memory.of(pipeline.stages).size, **interface.macros}
    extras = "".join(f", const float *extra_{re.sub('[^A-Za-z0-9]', '_', each)}" for each in interface.extras)
    features = target.features.replace("+", "").replace(",", " ")
    lines = [
        _comment(
            f"Written by Gatework, for {name}.o: {target.triple}, {features}, {precision} "
            "products. The code allocates nothing, takes no lock, starts no thread and calls no library. "
            "Calls with different states may run at the same time."
        ),
        f"#ifndef GATEWORK_{prefix}_H\n#define GATEWORK_{prefix}_H\n",
        "#include <stddef.h>\n#include <stdint.h>\n",
        *(f"#define {prefix}_{macro} {value!r}" for macro, value in macros.items()),
        '\n#ifdef __cplusplus\nextern "C" {\n#endif\n',
        _comment(f"{prefix}_STATE_SIZE: the bytes of a state, at any alignment. A copy of them is a fork."),
        f"size_t {name}_state_size(void);\n",
        _comment("Call it before the first step, and to start again."),
        f"void {name}_reset(void *state);\n",
        _comment(interface.about.replace("$", f"{prefix}_")),
        f"void {name}_run(void *state, const {interface.x_type} *x, float *y, int64_t steps{extras});\n",
        *(_table(f"{name}_{table}", values) for table, values in interface.tables.items()),
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(lines)


def _comment(text: str) -> str:
    return fill(f"/* {text} */", 100, subsequent_indent="   ", break_on_hyphens=False)


def _table(name: str, values: Sequence[str] | Sequence[int]) -> str:
    kind = "char *const" if isinstance(values[0], str) else "int32_t"
    items = [_literal(value) if isinstance(value, str) else str(value) for value in values]
    lines = (", ".join(items[start : start + 10]) for start in range(0, len(items), 10))
    return f"static const {kind} {name}[] = {{\n    " + ",\n    ".join(lines) + "\n};\n"


def _literal(text: str) -> str:
    """UTF-8, with octal for all but plain characters, so that a user's label is only ever text."""
    plain = re.compile(r"[\w .,:+=()-]", re.ASCII)
    content = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if plain.match(chr(byte)) else f"\\{byte:03o}" for byte in content) + '"'
