"""An adapter for each agent CLI knows how to start it, and how to read its answer."""
