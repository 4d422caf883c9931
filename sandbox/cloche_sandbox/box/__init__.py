"""The container: its engine, image, mounts and environment."""
