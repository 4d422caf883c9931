"""Which of this machine's files a run may see."""
