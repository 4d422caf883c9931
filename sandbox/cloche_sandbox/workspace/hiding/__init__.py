"""The parts of `hidden.scan`. `listing`, `checkouts` and `git_folder` read; the rest only decide."""
