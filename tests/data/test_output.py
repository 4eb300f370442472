"""Writing loses nothing, and text stays text."""

import csv
import errno
import io
import os
import subprocess
import sys

import pandas as pd
import pytest

from gatework.base.errors import InputError
from gatework.base.output import atomic_write, check_writable, write_csv


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@x", " +a", "-1", "茅台", None], "y": [-1.5, 0, 1, 2, 3, 4]})
    before, stream = frame.copy(), io.StringIO()
    write_csv(frame, stream)
    write_csv(frame.astype({"=name": "category"}), tmp_path / "out.csv")
    expected = "'=name,y\n'=1+1,-1.5\n'@x,0.0\n' +a,1.0\n-1,2.0\n茅台,3.0\n,4.0\n"
    assert stream.getvalue() == (tmp_path / "out.csv").read_text("utf-8") == expected
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), InputError)],
)
def test_a_failure_keeps_the_previous_file(tmp_path, failure, seen):
    path = tmp_path / "model"
    path.write_text("old")

    def write():
        with atomic_write(path) as file:
            file.write(b"half")
            raise failure

    with pytest.raises(seen):
        write()
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["model"])


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_links_permissions_and_pipes_are_kept(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for path in (link, pipe):
            with atomic_write(path) as file:
                file.write(b"new")
        assert reader.read() == real.read_bytes() == b"new"
    assert (link.is_symlink(), pipe.is_fifo(), real.stat().st_mode & 0o777) == (True, True, 0o600)


def test_a_bad_path_is_refused_beforehand(tmp_path):
    check_writable(tmp_path / "fine.csv")
    assert os.listdir(tmp_path) == []
    for path, message in [(tmp_path, "a folder"), (tmp_path / "no" / "out.csv", "does not exist")]:
        with pytest.raises(InputError, match=message):
            check_writable(path)


def test_checking_a_path_imports_nothing_heavy():
    code = "import sys, gatework.base.output; print({'numpy', 'pandas', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("text", ["a\r=1+1", "a\n=1+1", "a\r\n=1+1", 'a"\r'])
def test_a_line_break_stays_within_its_cell(text):
    stream = io.StringIO(newline="")
    write_csv(pd.DataFrame({text: [text], "n": [1]}), stream)
    assert [*csv.reader(io.StringIO(stream.getvalue(), newline=""))] == [[text, "n"], [text, "1"]]
