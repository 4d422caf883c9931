"""The only way out of the container: a proxy in the CLI's process. Any error in it denies."""
