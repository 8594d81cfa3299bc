"""The controller's loop, for all families."""
