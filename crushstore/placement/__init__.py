"""CRUSH and the cluster map. Pure: no I/O."""
