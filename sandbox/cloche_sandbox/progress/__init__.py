"""Follows a run while it goes on: masks what the runner reports, stores it, and tells the caller."""
