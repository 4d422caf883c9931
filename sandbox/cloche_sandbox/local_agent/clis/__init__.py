"""Says how each agent CLI takes a hook, an MCP server and tool limits without root, and with the user's own login."""
