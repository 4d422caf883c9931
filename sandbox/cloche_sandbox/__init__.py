"""The host side of a run: container, workspace and run records."""
