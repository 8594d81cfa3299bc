"""The GPU family."""
