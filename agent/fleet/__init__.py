"""Commands about a whole cluster, which need only the API."""
