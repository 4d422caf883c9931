"""How context values are read from a command line, and written as text."""

from cloche_recipe.context import parse_pairs
from cloche_runner.shared.values import as_shown, parse_json, text_form, to_json

__all__ = ["as_shown", "parse_json", "parse_pairs", "text_form", "to_json"]
