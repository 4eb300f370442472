"""Models that a release saved still give that release's answers. Never make these files again."""

import io

import pandas as pd
import pytest
import safetensors

import gatework
from gatework.tasks.migrations import FORMAT
from tests.support.tasks import GOLDEN


@pytest.mark.parametrize(
    "path", sorted(GOLDEN.parent.glob("*/*.gw")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_released_file_gives_the_same_answers_and_so_does_its_copy(path, run):
    (data,), (expected,) = (path.parent.glob(f"{path.stem}-{part}.*") for part in ("input", "expected"))
    gatework.load(path).save("again.gw")
    for model in (path, "again.gw"):
        if expected.suffix == ".csv":
            table = pd.read_csv(expected)
            found = pd.read_csv(io.StringIO(run("predict", model, data)))[table.columns]
            pd.testing.assert_frame_equal(found, table, rtol=1e-4, atol=2e-4)
        else:
            assert run("predict", model, data) == expected.read_text("utf-8")
    with safetensors.safe_open("again.gw", "pt") as file:
        assert f'"format": {FORMAT}' in file.metadata()["gatework"]
        assert '"digest"' not in file.metadata()["gatework"]
        assert "seen" not in file.keys()  # noqa: SIM118
