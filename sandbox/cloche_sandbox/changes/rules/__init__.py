"""Decides which changes may land: protected paths, conflicts, ignored files and the user's exclusions."""
