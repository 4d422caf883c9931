"""What starts a sandbox. `base` says what an engine must do."""
