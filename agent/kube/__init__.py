"""A small asyncio client for the Kubernetes API."""
