import gzip

import pandas as pd
import pytest

from gatework.base.errors import InputError
from gatework.data.text.running_text import gather_text

TEXT = "  春眠不觉晓，处处闻啼鸟。\n\n夜来风雨声，花落知多少。\t\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_one_text(save, encoding, ending):
    content = TEXT.replace("\n", ending).encode(encoding)
    assert gather_text(save(content)) == gather_text(str(save(gzip.compress(content)))) == TEXT


def test_several_texts_each_start_a_line(save):
    assert gather_text("One. Two", ["3\r\n", save("four"), "example.com"]) == "One. Two\n3\nfour\nexample.com"


def test_a_line_that_names_a_file_stays_text(save):
    name = str(save("private"))
    assert gather_text(["See:", name]) == f"See:\n{name}"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("红楼梦.txt", "no file"),
        ("books/first", "no file"),
        (3, "Cannot read"),
        (pd.DataFrame({"a": []}), "DataFrame"),
    ],
)
def test_mistakes_are_named(data, message):
    with pytest.raises(InputError, match=message):
        gather_text(data)


def test_a_binary_file_is_refused(save):
    with pytest.raises(InputError, match="not plain text"):
        gather_text(save(bytes(range(256)) * 4))
