"""The host's end of the conversation with a runner."""
