"""Lists the commands that are safe to repeat, and with which flags. `row` says how to read the list."""
