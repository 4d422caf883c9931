"""The commands that Cloche knows, a row each."""
