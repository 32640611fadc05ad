"""How one map becomes the next: the changes, the balancer, and storing each epoch."""
