"""Runs the user's own agent on this machine, held to a mode, for `cloche mode run`."""
