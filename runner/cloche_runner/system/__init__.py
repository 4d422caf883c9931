"""The runner's dealings with the kernel and the host: processes, files, limits and the channel."""
