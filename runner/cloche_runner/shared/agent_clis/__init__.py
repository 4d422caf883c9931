"""How each agent CLI is started, and how its answer is read."""
