"""Encryption at rest: the cipher, the cluster's keys, and the commands that change them."""
