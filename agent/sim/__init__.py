"""A simulated machine: a real sysfs tree, with writes and netlink modelled."""
