"""Recipes as an agent's tools: the MCP server's operations, and `cloche mode run`."""
