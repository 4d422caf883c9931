"""A run's changes: frozen, reviewed, applied and undone."""
