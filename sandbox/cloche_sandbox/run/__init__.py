"""A run from end to end. `lifecycle` is the place to start."""
