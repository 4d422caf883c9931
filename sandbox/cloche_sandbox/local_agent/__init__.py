"""`cloche mode run`: the user's own agent, on this machine, held to a mode."""
