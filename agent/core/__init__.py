"""The shared vocabulary. No I/O."""
