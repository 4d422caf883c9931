"""Small things that every other folder uses. None of them knows what a run is."""
