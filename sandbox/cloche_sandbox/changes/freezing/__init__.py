"""Turns what a run left into a change set."""
