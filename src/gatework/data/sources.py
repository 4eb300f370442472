"""What a path holds: one file, or the files of a folder, a zip or a tar.

Every reader starts with `open_source`, so each takes compressed files, folders and archives alike.
"""

import os
import posixpath
import re
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path, PurePosixPath

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.overwriting import is_result
from gatework.base.wording import count, listing
from gatework.data.formats.files import Decoded, check_encoding, decode, read_bytes
from gatework.data.formats.record_files import find_stem, record_files
from gatework.data.formats.unpacking import Member, archive_members, check_file_count, decompress

FilePath = str | os.PathLike[str]
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_SYSTEM = re.compile(r"\.(?!\.$).+|~\$.*|__macosx|thumbs\.db|desktop\.ini", re.IGNORECASE)
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|copying|changelog|citation|(md5|sha\d+)sums)\b.*", re.I)
_RESULT = re.compile(r".*\.(csv|html?|gw|checkpoint(\.\d+)?)", re.IGNORECASE)
_PROBED = 5  # in an archive, where a file is read whole or not at all, results are sought among so many
_MONTHS = "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? sep(?:t|tember)?"
_MONTHS += " oct(?:ober)? nov(?:ember)? dec(?:ember)?"
_MONTH = re.compile(rf"(?<![a-z])(?:({')|('.join(_MONTHS.split())}))(?![a-z])")
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}


@dataclass(frozen=True, eq=False)
class File:
    """One file, on disk or in an archive.

    Attributes:
        name: What messages call it.
        path: Its path within its folder, or its own name if it was given alone.
        size: In bytes, as stored.
        read: Gives its content, decompressed. Each call reads it anew; `data` keeps it.
    """

    name: str
    path: PurePosixPath
    size: int
    read: Callable[[], bytes] = field(repr=False)
    _decoded: dict[str | None, Decoded] = field(default_factory=dict, repr=False, init=False)

    @cached_property
    def data(self) -> bytes:
        """The content, decompressed."""
        return self.read()

    @property
    def suffix(self) -> str:
        """The extension in lower case, without that of any compression: `.csv` for `a.CSV.gz`."""
        packed = self.path.suffix.lower() in _COMPRESSED
        return PurePosixPath(self.path.stem if packed else self.path).suffix.lower()

    def decoded(self, encoding: str | None = None) -> Decoded:
        """The content as text, in the given encoding or else the detected one."""
        if encoding not in self._decoded:
            self._decoded[encoding] = decode(self.data, self.name, encoding)
        return self._decoded[encoding]


@dataclass(frozen=True, eq=False)
class Folder:
    """The files of a folder or an archive, at any depth, in natural order: `day2` before `day10`.

    Attributes:
        name: What messages call it.
        files: Without the hidden files that operating systems add.
        left_out: The paths of documentation, and of files that a reader has passed over.
        root: Where it is on disk, or None within an archive.
        labels: The label of each file, by its path, where a table in the folder gives them.
        remarks: The notes other than the count of the files that were left out.
    """

    name: str
    files: tuple[File, ...]
    left_out: tuple[str, ...] = ()
    root: Path | None = None
    labels: Mapping[str, str] | None = None
    remarks: tuple[Note, ...] = ()

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the user should be told, with the count of the files that were left out."""
        if not self.left_out:
            return self.remarks
        harmless = all(_DOCUMENTATION.fullmatch(PurePosixPath(path).name) for path in self.left_out)
        text = f"Left out {count(len(self.left_out), 'file')} of {self.name}: {listing(self.left_out, 3)}."
        return (*self.remarks, Note(text, "info" if harmless else "warning"))

    def select(self, keep: Callable[[File], bool], kind: str) -> "Folder":
        """The files that a reader will read, within the limit on size. The others are counted in `notes`.

        Args:
            keep: Whether to keep a file.
            kind: What such files are called, as in "tables", for the message when there are none.
        """
        kept = [keep(file) for file in self.files]
        files = tuple(file for file, wanted in zip(self.files, kept, strict=True) if wanted)
        others = [str(file.path) for file, wanted in zip(self.files, kept, strict=True) if not wanted]
        if not files:
            raise InputError(f"{self.name} holds no {kind}, only {listing(others, 3)}. Check the path.")
        check_size(self.name, sum(file.size for file in files), "bytes")
        return replace(self, files=files, left_out=(*self.left_out, *others))

    def classes(self) -> Mapping[str, str]:
        """The class of each file that has one, by its path: from `labels`, or else its subfolder's name."""
        if self.labels is not None:
            return self.labels
        found = {str(file.path): file.path.parts[0] for file in self.files if len(file.path.parts) > 1}
        names = list(dict.fromkeys(found.values()))
        if names and {name.lower() for name in names} <= _SPLITS:
            first = next((name for name in names if name.lower().startswith("train")), names[0])
            raise InputError(
                f"{self.name} holds the parts {listing(names)}, which are not classes. "
                f"Name one of them, as in {os.path.join(self.name, first)}."
            )
        return found

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The folder's path, for a library that reads only paths. An archive is unpacked for the while."""
        if self.root:
            yield self.root
            return
        with tempfile.TemporaryDirectory() as folder:
            for file in self.files:
                target = Path(folder, file.path).resolve()
                try:
                    target.relative_to(Path(folder).resolve())
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(file.read())
                except InputError:
                    raise
                except (OSError, ValueError) as error:
                    raise InputError(f"Cannot unpack {file.name}: {error}. Unpack it yourself.") from error
            yield Path(folder)


def open_source(path: FilePath | File | Folder, encoding: str | None = None) -> File | Folder:
    """Open a file, a folder or an archive. The content decides which it is, not the extension.

    Args:
        path: It may lead into an archive, as in `data.zip/train`. What is already open stays as it is.
        encoding: That of the names in a zip that does not declare UTF-8.

    Returns:
        A `File` for a plain or compressed file, and for an archive of one file; otherwise a `Folder`.
    """
    if isinstance(path, File | Folder):
        return path
    check_encoding(encoding)
    name, given = str(path), Path(os.path.expanduser(path))
    if name and os.path.isdir(given):
        return _folder(name, _walk(given), given)
    outer = _enclosing_file(given)
    data = decompress(read_bytes(outer or path), name)
    members = archive_members(data, name, encoding)
    if members is None and not outer:
        return File(name, PurePosixPath(given.name), len(data), lambda: data)
    if outer and not (members := _inside(members or [], given.relative_to(outer).as_posix())):
        raise InputError(f"There is no file {name}. Check the path.")
    folder = _folder(name, members or [])
    return replace(folder.files[0], name=name) if len(folder.files) == 1 and not folder.left_out else folder


def as_folder(paths: Iterable[FilePath], encoding: str | None = None) -> Folder | None:
    """These files as one folder, if they are all single files of one kind."""
    opened = [open_source(path, encoding) for path in paths]
    files = [each for each in opened if isinstance(each, File)]
    if len(files) < len(opened) or len({file.suffix for file in files}) > 1:
        return None
    if len({file.path for file in files}) < len(files):  # as with 2023/sales.csv and 2024/sales.csv
        files = [replace(file, path=PurePosixPath(Path(file.name).as_posix())) for file in files]
    return Folder("the input", tuple(sorted(files, key=lambda file: _natural_order(file.path))))


def input_files(paths: Iterable[FilePath]) -> list[Path]:
    """Every file on disk that reading `paths` may read, so that no result is written over one."""
    files: list[Path] = []
    for path in paths:
        given = Path(os.path.expanduser(path))
        files += [_enclosing_file(given) or given, *record_files(find_stem(given))]
        if os.path.isdir(given):
            members = _walk(given)
            results = _earlier_results(members, given)
            files += [given / member.name for member in members if member.name not in results]
    return files


def merge_encoding_notes(decoded: Iterable[Decoded]) -> tuple[Note, ...]:
    """One note for each detected encoding among many files."""
    noted = [each for each in decoded if each.notes]
    files = Counter(each.encoding for each in noted)
    notes = []
    for encoding, note in {each.encoding: each.notes[0] for each in reversed(noted)}.items():
        more = f" That holds for {count(files[encoding], 'file')}." if files[encoding] > 1 else ""
        notes.append(Note(note.text + more, note.level))
    return tuple(notes)


def _enclosing_file(path: Path) -> Path | None:
    """The archive that a path such as `data.zip/train` leads into."""
    return None if os.path.exists(path) else next(filter(os.path.isfile, path.parents), None)


def _inside(members: list[Member], inner: str) -> list[Member]:
    """The members at or below a path, which may leave out the folder that wraps them all."""
    found = [member for member in members if f"/{inner}/" in f"/{member.name}/"]
    depth = {member.name: f"/{member.name}/".partition(f"/{inner}/")[0].count("/") for member in found}
    least = min(depth.values(), default=0)
    return [member for member in found if depth[member.name] == least]


def _walk(root: Path) -> list[Member]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    members, seen = [], set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # by way of a link
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _SYSTEM.fullmatch(name))
        within = Path(folder).relative_to(root).as_posix()
        for name in names:
            path = os.path.join(folder, name)
            status = os.stat(path) if os.path.exists(path) else os.lstat(path)
            read = partial(read_bytes, path) if stat.S_ISREG(status.st_mode) else None
            members.append(Member(f"{within}/{name}", status.st_size, read))
        check_file_count(str(root), len(members))
    return members


def _earlier_results(members: list[Member], root: Path | None) -> set[str]:
    """The names of the files that an earlier command wrote among the data. Read as data, predictions would
    pass for labels. A folder that holds mostly such tables is one of data that has a column `prediction`."""
    likely = [each for each in members if each.read and _RESULT.fullmatch(each.name)]
    found = set()
    for member in likely if root or len(likely) <= _PROBED else ():
        assert member.read
        with suppress(OSError), open(root / member.name, "rb") if root else BytesIO(member.read()) as file:
            if is_result(file.read(2**12)):
                found.add(member.name)
    tables = {name for name in found if name.lower().endswith(".csv")}
    return found - tables if len(tables) > len(members) - len(found) else found


def _folder(name: str, members: list[Member], root: Path | None = None) -> Folder:
    results = _earlier_results(members, root)
    members = [each for each in members if each.name not in results]
    # A name that is not valid Unicode could not be printed or saved as a label.
    named = [(PurePosixPath(_printable(each.name).lstrip("/")), each) for each in members]
    named = [(path, each) for path, each in named if not any(map(_SYSTEM.fullmatch, path.parts))]
    data, left_out = [], []
    for path, each in sorted(named, key=lambda pair: _natural_order(pair[0])):
        if each.read is None or not path.name or _DOCUMENTATION.fullmatch(path.name):
            left_out.append(str(path))
        else:
            data.append((path, each))
    if not data:
        raise InputError(f"There is no file of data in {name}. Check the path.")
    # An archive often wraps everything in one folder, which is no class.
    wrapper = PurePosixPath(posixpath.commonpath([path.parent for path, _ in data])).parts
    sizes = _Total(name)
    files = []
    for path, member in data:
        whole = os.path.join(name, path)
        read = partial(_read_member, member, whole, sizes)
        files.append(File(whole, PurePosixPath(*path.parts[len(wrapper) :]), member.size, read))
    shown = listing(sorted(_printable(posixpath.normpath(each)) for each in results), 3) if results else ""
    remarks = (Note(f"Left out earlier results in {name}: {shown}."),) if results else ()
    return Folder(name, tuple(files), tuple(left_out), root and root.joinpath(*wrapper), remarks=remarks)


class _Total:
    """What a folder's files have unpacked to so far."""

    def __init__(self, name: str) -> None:
        self.name, self.size, self.seen = name, 0, set[str]()

    def add(self, file: str, size: int) -> None:
        self.size += 0 if file in self.seen else size
        self.seen.add(file)
        check_size(f"{self.name}, once unpacked,", self.size, "bytes")


def _read_member(member: Member, name: str, total: _Total) -> bytes:
    assert member.read
    data = decompress(member.read(), name)
    inner = None if name.lower().endswith(".npz") else archive_members(data, name)
    if inner is not None:
        files = [each for each in inner if not any(map(_SYSTEM.fullmatch, each.name.split("/")))]
        if len(files) != 1 or files[0].read is None:
            raise InputError(f"{name} is an archive of {count(len(files), 'file')}. Unpack it first.")
        data = files[0].read()
        archive_members(data, name)  # measures a workbook
    total.add(name, len(data))
    return data


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _natural_order(path: PurePosixPath) -> tuple[list[str], str]:
    """`day2` comes before `day10`, and `jan` before `feb`."""
    parts = [_MONTH.sub(lambda month: f" {month.lastindex} ", part.lower()) for part in path.parts]
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in parts], str(path)
