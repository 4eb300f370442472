import gc

import pytest

from gatework.tasks.export.interpreter import run_tuned


def test_garbage_collection_is_paused_and_then_left_as_it_was():
    assert (run_tuned(gc.isenabled), gc.isenabled()) == (False, True)
    with pytest.raises(ZeroDivisionError):
        run_tuned(lambda: 1 / 0)
    assert gc.isenabled()
    gc.disable()
    try:
        run_tuned(list)
        assert not gc.isenabled()
    finally:
        gc.enable()
