"""JSON Schemas for editors."""

from cloche_sandbox.diagnose.schemas import by_name as schema_of

__all__ = ["schema_of"]
