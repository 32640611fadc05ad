"""What every direction of `sync` shares. Paths are relative, spelled as keys, and a folder's ends in a slash."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from crushstore.cli.console.batches import Job, run_jobs
from crushstore.cli.console.remote import Remote
from crushstore.cli.files.names import delete
from crushstore.namespace.model.records import Head


@dataclass
class Plan:
    copy: list[str]
    retouch: list[str]  # Only the mode, the time or the extended attributes differ.
    delete: list[str]


def is_folder(relative: str) -> bool:
    return not relative or relative.endswith("/")


def parents(relative: str) -> Iterable[str]:
    return (relative[: end + 1] for end, letter in enumerate(relative) if letter == "/")


class Scope:
    """What `--exclude` leaves. An excluded path is neither copied nor deleted, so the folders around it stay too."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._around: set[str] = set()

    @staticmethod
    def _matches(relative: str, pattern: str) -> bool:
        path, stem = relative.removesuffix("/"), pattern.removesuffix("/")
        subject = path if "/" in stem else path.rpartition("/")[2]
        return (is_folder(relative) or stem == pattern) and fnmatchcase(subject, stem.removeprefix("/"))

    def excludes(self, relative: str) -> bool:
        for path in (*parents(relative), relative) if self._patterns and relative else ():
            if any(self._matches(path, pattern) for pattern in self._patterns):
                self._around.update(parents(path.removesuffix("/")))
                return True
        return False

    def extra(self, targets: Collection[str], sources: Collection[str]) -> list[str]:
        """What only the target has, deepest first."""
        return sorted({*targets} - {*sources, *self._around, ""}, reverse=True)


async def scan_remote(folder: Remote, scope: Scope) -> dict[str, Head]:
    files = ((key.removeprefix(folder.prefix), head) async for key, head in folder.bucket.walk(folder.prefix))
    return {relative: head async for relative, head in files if not scope.excludes(relative)}


async def delete_remote(folder: Remote, relatives: Iterable[str]) -> None:
    async def deletions() -> AsyncIterator[Job]:
        for gone in map(folder.child, relatives):
            yield Job(str(gone), 0, partial(delete, gone.bucket, gone.key, None))

    await run_jobs("delete", deletions(), in_bytes=False)
