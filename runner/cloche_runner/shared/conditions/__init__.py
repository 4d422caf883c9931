"""Parses and evaluates the conditions of both dialects."""
