"""The environment variables that steer the engine. They are read at every call."""

from gatework.engine.torch_internals import environment_reader

forced_backend = environment_reader("GATEWORK_BACKEND")
forced_isa = environment_reader("GATEWORK_ISA")
