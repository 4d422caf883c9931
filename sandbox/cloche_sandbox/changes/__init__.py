"""A run's changes: frozen when it ends, then reviewed, applied, undone or exported."""
