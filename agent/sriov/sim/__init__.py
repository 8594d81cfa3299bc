"""Simulated NICs."""
