"""Runs a plan's steps."""
