"""`sync` between two folders of the cluster. Contents are compared by ETag, so no time can mislead it."""

from collections.abc import AsyncIterator
from functools import partial

from msgspec.structs import replace

from crushstore.cli.console.batches import Advance, Job, Totals, run_jobs
from crushstore.cli.console.remote import Remote
from crushstore.cli.files.sync_plan import Plan, Scope, delete_remote, parents, scan_remote
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.records import CONTENT_ATTRIBUTES, Change, Condition, Head

_ORIGINAL_ETAG = f"{CONTENT_ATTRIBUTES}original-etag"  # On a copy whose own ETag is another.


def _described(head: Head) -> object:
    details = head.details
    posix = details.posix and replace(details.posix, atime_ns=0, ctime_ns=0)
    return head.size, details.content_type, details.metadata, details.tags, posix


def _is_copy(source: Head, target: Head) -> bool:
    same_bytes = source.etag in (target.etag, target.details.attributes.get(_ORIGINAL_ETAG, b"").decode())
    return same_bytes and _described(source) == _described(target)


class RemotePair:
    def __init__(self, source: Remote, target: Remote, scope: Scope) -> None:
        one, other = (f"{each.bucket.name}/{each.prefix}" for each in (source, target))
        if one.startswith(other) or other.startswith(one):
            raise CrushstoreError(f"{source} and {target} overlap: neither may be inside the other")
        self._source = source
        self._target = target
        self._scope = scope
        self.sources: dict[str, Head] = {}

    async def plan(self, *, delete: bool) -> Plan:
        sources = self.sources = await scan_remote(self._source, self._scope)
        targets = await scan_remote(self._target, self._scope)
        changed = [
            relative
            for relative, head in sources.items()
            if (relative or self._target.key) and not (relative in targets and _is_copy(head, targets[relative]))
        ]
        implied = {parent for relative in sources for parent in parents(relative)}
        return Plan(changed, [], self._scope.extra(targets, {*sources, *implied}) if delete else [])

    async def run(self, plan: Plan) -> Totals:
        async def copies() -> AsyncIterator[Job]:
            for relative in plan.copy:
                yield Job(str(self._source.child(relative)), self.sources[relative].size, partial(self._copy, relative))

        totals = await run_jobs("sync", copies())
        await delete_remote(self._target, plan.delete)
        return totals

    async def _copy(self, relative: str, advance: Advance) -> None:
        bucket, key = self._target.bucket, self._target.prefix + relative
        reader = await self._source.bucket.open(self._source.prefix + relative)
        written = await bucket.copy_from(reader, key)
        if written.etag != reader.head.etag:
            change = Change(attributes={_ORIGINAL_ETAG: reader.head.etag.encode()})
            await bucket.update(key, change, condition=Condition(file_id=written.file_id, etag=written.etag))
        advance(reader.head.size)
