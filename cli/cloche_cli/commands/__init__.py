"""The commands and their flags. Each calls the API, and hands the answer to `display`."""
