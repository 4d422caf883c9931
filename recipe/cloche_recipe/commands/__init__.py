"""Judges a script by the commands in it: what it needs, and whether it is safe to run again."""
