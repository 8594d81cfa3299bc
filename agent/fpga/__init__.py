"""The FPGA family."""
