import os

import pytest
from hypothesis import HealthCheck, settings

# Tests run side by side, and a spinning OpenMP thread would take a core from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_torch():
    import torch

    torch.manual_seed(0)
