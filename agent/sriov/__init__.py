"""The SR-IOV family."""
