"""What the host and the runner both use. The host imports nothing else of the runner."""
