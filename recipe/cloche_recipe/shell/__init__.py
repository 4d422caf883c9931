"""Rewrites the placeholders in a script, so that values reach bash as data."""
