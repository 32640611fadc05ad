"""The admin API, with a module for each family of routes."""

from monitors.manager.routes import (
    buckets,
    cluster,
    encryption,
    files,
    images,
    people,
    places,
    session,
    shares,
    snapshots,
    trash,
)

ROUTERS = [
    family.router
    for family in (session, cluster, people, buckets, files, places, shares, trash, snapshots, encryption, images)
]
