"""The agent's loop, for all families."""
