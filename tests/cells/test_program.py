import pytest

from gatework.cells import Variant, Zoneout
from gatework.cells.derivative import RULES
from gatework.cells.program import program_for
from gatework.cells.symbol import REDUCTIONS, ordered
from gatework.engine.cpu.codegen.functions import PRIMITIVES


def test_the_tape_is_as_small_as_a_hand_written_one():
    kept = {
        name: [s.op.removeprefix("fast_") for s in program_for(name, Variant(), False).saved]
        for name in ("lstm", "gru", "rnn_tanh", "min_gru")
    }
    assert sorted(kept["lstm"]) == ["leaf", "sigmoid", "sigmoid", "sigmoid", "tanh"]  # c, i, f, o, g
    assert (len(kept["gru"]), kept["rnn_tanh"], len(kept["min_gru"])) == (4, ["tanh"], 2)
    assert len(program_for("lstm", Variant(layer_norm=True), False).saved) == 5


def test_a_cell_pays_only_for_the_products_that_it_reads():
    programs = [
        program_for(name, Variant(), False) for name in ("lstm", "gru", "gru_reset_before", "min_gru")
    ]
    found = [(program.split, program.recurrent_gates, len(program.products)) for program in programs]
    assert found == [(False, 4, 0), (True, 3, 0), (True, 2, 1), (False, 0, 0)]


@pytest.mark.parametrize("name", ["lstm", "gru", "gru_reset_before", "min_gru"])
@pytest.mark.parametrize("variant", [Variant(), Variant(True, True, True, False, Zoneout.AVERAGED)])
def test_gates_take_the_fast_activations(name, variant):
    ops = {symbol.op for symbol in ordered(program_for(name, variant, False).states)}
    assert "fast_sigmoid" in ops
    assert not ops & {"sigmoid", "tanh"}


def test_every_primitive_has_a_derivative_and_a_kernel():
    assert set(RULES) - {"custom", "pow", "detach"} == {*PRIMITIVES, *REDUCTIONS}
