"""The recipe tools that the MCP server offers to an agent."""
