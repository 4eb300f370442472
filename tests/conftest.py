import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from gatework.cli import main

# Tests run side by side, and a spinning OpenMP thread would take a core from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Torch's tracing and LLVM's IR leave many live objects, and each full collection walks them all.
gc.set_threshold(200_000)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_torch():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, check its exit status, and give its output, or its complaint."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as end:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert (end.value.code or 0) == status, printed.err
        return printed.err if status else printed.out

    return run
