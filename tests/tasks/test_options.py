"""The checks of options that several tasks share."""

import pytest

from gatework import InputError
from gatework.tasks.options import check_epochs


@pytest.mark.parametrize("epochs", [0, 10**6 + 1, float("nan"), "many"])
def test_refused_epochs_name_both_bounds(epochs):
    with pytest.raises(InputError, match="above 0 and at most 1,000,000"):
        check_epochs(epochs)
