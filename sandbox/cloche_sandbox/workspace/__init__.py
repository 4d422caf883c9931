"""Decides which of this machine's files a run may see."""
