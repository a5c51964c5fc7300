"""The model gate: the host's own model, with the port and without it."""

from ako.stages.validate.gates.model.gate import gate

__all__ = ["gate"]
