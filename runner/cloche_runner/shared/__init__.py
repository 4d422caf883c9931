"""The host and the runner both use these modules. The host imports nothing else of the runner."""
