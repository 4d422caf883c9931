"""Deals with the kernel and the host: processes, files, limits and the channel."""
