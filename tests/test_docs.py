"""The manual's Python examples run, its quoted source is the real source, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# A comment on the line above a block: `source: PATH` quotes that file, and `needs: WHAT` cannot run here.
BLOCK = re.compile(r"^(?:<!-- (source|needs): (.*) -->\n)?```python\n((?:.*\n)*?)```", re.MULTILINE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks, scope = BLOCK.findall(page.read_text("utf-8")), {"__name__": "__main__"}
    assert any(kind != "needs" for kind, _, _ in blocks)
    for kind, subject, code in blocks:
        if kind == "source":
            assert code in (ROOT / subject).read_text("utf-8")
        elif not kind:
            exec(compile(code, page.name, "exec"), scope)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
