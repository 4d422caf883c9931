"""Judges a script by the commands in it: what it needs, and whether it is safe to run again.

`judgement` is the way in. `syntax` turns the script into `parts`, and `attempt` follows those through the `table`.
An *objection* is a reason why a script may not be run again.
"""
