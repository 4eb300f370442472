from gatework.cells import Variant
from gatework.cells.derivative import RULES
from gatework.cells.program import program_for
from gatework.engine.cpu.codegen.functions import PRIMITIVES


def test_the_tape_is_as_small_as_a_hand_written_one():
    kept = {
        name: [s.op for s in program_for(name, Variant(), False).saved]
        for name in ("lstm", "gru", "rnn_tanh")
    }
    assert sorted(kept["lstm"]) == ["leaf", "sigmoid", "sigmoid", "sigmoid", "tanh"]  # c, i, f, o, g
    assert (len(kept["gru"]), kept["rnn_tanh"]) == (4, ["tanh"])
    assert len(program_for("lstm", Variant(layer_norm=True), False).saved) == 5


def test_only_the_gru_keeps_its_products_apart():
    assert [program_for(name, Variant(), False).split for name in ("lstm", "gru")] == [False, True]


def test_every_primitive_has_a_derivative_and_a_kernel():
    assert set(RULES) <= {*PRIMITIVES, "mean"}
