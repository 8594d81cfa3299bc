"""A real cluster, and a virtual machine with SR-IOV NICs, for tests to run against."""
