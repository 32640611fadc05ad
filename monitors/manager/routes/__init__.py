"""The admin API, with a module for each family of routes."""

from monitors.manager.routes import (
    buckets,
    cluster,
    encryption,
    feeds,
    files,
    images,
    people,
    places,
    session,
    shares,
    snapshots,
    trash,
)

_FAMILIES = session, cluster, people, buckets, files, places, shares, trash, snapshots, feeds, encryption, images
ROUTERS = [family.router for family in _FAMILIES]
