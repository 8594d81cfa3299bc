"""The code, on a simulated machine. Needs nothing."""
