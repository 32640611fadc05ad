"""The Dask processes that run tasks, on this host and on others."""
