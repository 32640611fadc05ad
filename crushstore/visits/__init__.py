"""The gateway's side of a login: each ask is judged as S3 would judge it, and then run through the library.

Nothing that a client sends is trusted, and nothing that names a shard, a chunk or a key goes back to it.
"""

from crushstore.visits import buckets, listings, log, names, open_files, transfers, undo
from crushstore.visits.visit import Visit, Visitors

__all__ = ["Visit", "Visitors", "buckets", "listings", "log", "names", "open_files", "transfers", "undo"]
