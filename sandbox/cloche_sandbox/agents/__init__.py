"""Agent steps, from the host's side."""
