"""The engine for Docker's API. Nothing outside this folder knows of Docker."""
