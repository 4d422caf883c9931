"""Tells what would happen without running the user's recipe: `doctor`, `plan` and the schemas."""
