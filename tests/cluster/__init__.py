"""A real API server, kubelet and pods, on a simulated machine."""
