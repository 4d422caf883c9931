"""Finds, loads and validates recipes, resolves their context and reads their shell text."""
