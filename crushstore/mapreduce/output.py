"""A job's output folder: claimed at the start, filled by renames at the end, and gone if the job fails."""

import asyncio
from collections.abc import Sequence

from crushstore.errors import MethodError
from crushstore.mapreduce.job import JobError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.names import split_path
from crushstore.namespace.model.records import IF_ABSENT
from crushstore.namespace.tree import remove_tree

RENAMES_AT_ONCE = 8


class Output:
    def __init__(self, bucket: Bucket, key: str) -> None:
        self.bucket = bucket
        self.prefix = f"{key}/"
        self.scratch = f"{key}/_temporary/"
        self.url = f"crush://{bucket.info.name}/{key}"
        self._published: list[str] = []

    @classmethod
    async def at(cls, namespace: Namespace, path: str) -> Output:
        name, key = split_path(path)
        if not (key := key.rstrip("/")):
            raise JobError(f"the output must be a new folder in a bucket, such as {name or 'BUCKET'}/out")
        output = cls(await namespace.bucket(name, fresh=True), key)
        output.bucket.require_writable()
        if output.bucket.info.settings.default_retention:
            raise JobError(f"the bucket {name} retains all that is written to it, and a job must remove its scratch")
        await output._refuse_if_there()
        return output

    def _exists(self) -> JobError:
        return JobError(f"the output {self.url} already exists.\nChoose another, or remove it with: crushstore rm -r")

    async def _refuse_if_there(self, *, claimed: bool = False) -> None:
        key = self.prefix[:-1]
        inside, beside = await asyncio.gather(self.bucket.list(self.prefix, limit=2), self.bucket.list(key, limit=1))
        if len(inside.files) > claimed or any(name == key for name, _ in beside.files):
            raise self._exists()

    async def claim(self) -> None:
        """Of two jobs with one output, only one gets past this."""
        try:
            claim = await self.bucket.put(self.scratch, b"", condition=IF_ABSENT)
        except MethodError as error:
            raise self._exists() if error.code == Code.PRECONDITION_FAILED else error from None
        try:
            await self._refuse_if_there(claimed=True)
        except JobError:
            await self.bucket.delete(self.scratch, claim.version, trash=False)
            raise

    async def publish(self, parts: Sequence[str]) -> list[str]:
        names = [f"part-{number:05}" for number in range(len(parts))]
        for start in range(0, len(parts), RENAMES_AT_ONCE):
            pairs = zip(parts[start : start + RENAMES_AT_ONCE], names[start:], strict=False)
            for failure in await asyncio.gather(*(self._rename(*pair) for pair in pairs), return_exceptions=True):
                if failure:
                    raise failure
        await self._remove_scratch()
        await self.bucket.put(f"{self.prefix}_SUCCESS", b"")
        self._published.clear()
        return [f"{self.url}/{name}" for name in names]

    async def _rename(self, part: str, name: str) -> None:
        await self.bucket.rename(part, self.prefix + name, replace=False)
        self._published.append(self.prefix + name)

    async def discard(self) -> None:
        if self._published:
            await self.bucket.delete(f"{self.prefix}_SUCCESS")
            await asyncio.gather(*map(self.bucket.delete, self._published))
        await self._remove_scratch()

    async def _remove_scratch(self) -> None:
        """By version, so that a versioned bucket keeps none of it."""
        while await remove_tree(self.bucket, self.scratch, versions=True, trash=False):
            pass
