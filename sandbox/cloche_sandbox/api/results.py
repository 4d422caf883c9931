"""The shape of a run's result, for the code that shows one."""

from cloche_sandbox.records.result_format import Result, StepData

__all__ = ["Result", "StepData"]
