"""A real cluster, on a real kernel with emulated NICs."""
