"""Runs a plan inside the container.

Every import here is paid on every run, so the package stays clear of `typing`, `dataclasses` and `asyncio` at run time.
"""
