"""Primitives of a Linux machine. Knows no family."""
