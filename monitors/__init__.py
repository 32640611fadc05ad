"""The authority over the cluster map: failure detection, healing and balancing."""
