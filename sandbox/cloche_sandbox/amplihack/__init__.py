"""What amplihack and its bundle expect of a recipe runner."""
