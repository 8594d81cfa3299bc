"""Questions about a whole cluster, answered from the API alone. Writes nothing."""
