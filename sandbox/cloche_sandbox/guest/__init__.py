"""What every sandbox is given: the runner, an account, variables and git's settings."""
