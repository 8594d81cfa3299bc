"""Kubelet's side of the node: device plugins, who holds what, CDI."""
