"""Turns the YAML of either dialect into one model."""
