"""NVML, kept in a child process: its calls can hang, and while it is loaded no GPU can be unbound or reset."""
