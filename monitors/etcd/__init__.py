"""The map in etcd, for several monitors. Each has a member beside it, which we start and secure."""
