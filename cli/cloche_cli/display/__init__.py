"""Turns what the API gives into text for a terminal, a pipe or a CI log."""
