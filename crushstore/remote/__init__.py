"""The namespace as a user outside the cluster has it: the same classes, whose calls go through a gateway.

Each class stands in for the library's own and replaces whatever of it would talk to an OSD. `crushstore.visits` is
the gateway's side.
"""
