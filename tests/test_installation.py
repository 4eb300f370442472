"""The package as users get it: a wheel built from the sdist, run away from the checkout."""

import csv
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SOURCE_ENTRIES = {
    *("benchmarks", "docs", "examples", "src", "tests"),
    *(".ci", ".gitignore", "constraints.txt", "Makefile", "mkdocs.yml", "pyproject.toml"),
    *("CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "PKG-INFO", "README.md", "README.zh.md"),
}
LEFTOVERS = {".pyc", ".so", ".log", ".out", ".orig", ".tmp", ".onnx"}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def files_in(folder):
    return {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def brought_by(requirements):
    """The names of the distributions that installing `requirements` brings, without any extras."""
    found, waiting = set(), list(requirements)
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found.add(name)
            waiting += distribution(name).requires or []
    return found


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return folder


@pytest.fixture(scope="module")
def site(built, tmp_path_factory):
    """A folder with the wheel installed, and links to its base dependencies and nothing else."""
    folder = tmp_path_factory.mktemp("site")
    options = ("--no-index", "--no-deps", "--no-compile", "--target", folder)
    python("-m", "pip", "install", *options, *built.glob("*.whl"))
    for name in brought_by(PROJECT["dependencies"]):
        installed = distribution(name)
        for entry in {file.parts[0] for file in installed.files} - {".."}:
            if not (folder / entry).exists():
                (folder / entry).symlink_to(installed.locate_file(entry))
    return folder


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def gatework(site, home, tmp_path):
    """Runs the installed command. -S hides this environment, and an empty PATH hides every compiler."""
    environment = {"HOME": home, "PATH": "", "PYTHONPATH": site, "OMP_NUM_THREADS": "1"}

    def run(*arguments):
        command = [sys.executable, "-S", site / "bin" / "gatework", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")

    return run


def test_the_wheel_holds_every_file_of_the_package_and_no_other(built):
    with zipfile.ZipFile(*built.glob("*-py3-none-any.whl")) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {"gatework/py.typed", "gatework/reports/templates/forecast.html"} <= names
    assert names == {f"gatework/{name}" for name in files_in(ROOT / "src" / "gatework")}


def test_the_sdist_holds_nothing_stray(built):
    with tarfile.open(*built.glob("*.tar.gz")) as sdist:
        sizes = {Path(*Path(member.name).parts[1:]): member.size for member in sdist}
    assert {path.parts[0] for path in sizes} <= SOURCE_ENTRIES
    assert [path for path, size in sizes.items() if path.suffix in LEFTOVERS or size > 2**20] == []


def test_the_main_job_needs_no_extra_and_no_compiler_and_leaves_home_empty(gatework, home, tmp_path):
    done = gatework(
        *("forecast", ROOT / "examples" / "seattle-weather.csv", "--horizon", "14", "--target", "temp_max"),
        *("--max-time", "3", "--out", "forecast.csv", "--report", "report.html"),
    )
    assert done.returncode == 0, done.stderr
    rows = list(csv.DictReader((tmp_path / "forecast.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["time"] for row in rows] == [f"2016-01-{day:02}" for day in range(1, 15)]
    assert all(0 < float(row["forecast"]) < 15 for row in rows)  # a January day in Seattle, in °C
    assert "temp_max" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert files_in(tmp_path) == {"forecast.csv", "report.html"}
    assert list(home.iterdir()) == []


def test_a_missing_extra_is_named_by_what_can_be_installed(gatework, tmp_path):
    (tmp_path / "table.parquet").write_bytes(b"PAR1\0\0\0\0PAR1")
    done = gatework("forecast", "table.parquet", "--horizon", "1")
    assert done.returncode == 2, done.stderr
    command = done.stderr.partition("pip install")[2]
    assert all(requirement in command for requirement in PROJECT["optional-dependencies"]["parquet"])
    assert "gatework" not in command  # an index may have a stranger's package of that name
