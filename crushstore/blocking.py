"""The same API for scripts: each call waits for its result, on an event loop in a thread of its own."""

import asyncio
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from crushstore.connecting import open_namespace
from crushstore.errors import CrushstoreError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.uploads import Uploads
from crushstore.namespace.data.writer import Stream
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.history.log import Log
from crushstore.namespace.undo.snapshots import Snapshots
from crushstore.namespace.undo.trash import Trash
from crushstore.namespace.users import Users
from crushstore.tasks import gather_all

_WRAPPED = (Namespace, Users, Bucket, Uploads, Trash, Snapshots, Log, Reader, Stream, OpenFile)
_END = object()


class Blocking:
    """Stands for one of the async API's objects. Its methods block, and its async iterators are plain ones."""

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target = target
        self._loop = loop

    def _run(self, work: Callable[[], Any]) -> Any:
        async def run() -> Any:
            result = work()
            return await result if inspect.isawaitable(result) else result

        if self._loop.is_closed():
            raise CrushstoreError("the connection to the cluster was closed")
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return self._wrap(future.result())
        finally:
            future.cancel()

    def _wrap(self, value: Any) -> Any:
        if isinstance(value, _WRAPPED):
            return Blocking(value, self._loop)
        return self._iterate(value) if isinstance(value, AsyncIterator) else value

    def _iterate(self, source: Any) -> Iterator[Any]:
        try:
            while (item := self._run(lambda: anext(source, _END))) is not _END:
                yield item
        finally:
            if not self._loop.is_closed():
                self._run(source.aclose)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if not inspect.ismethod(value):
            return self._wrap(value)

        @functools.wraps(value)
        def call(*arguments: Any, **options: Any) -> Any:
            plain = [item._target if isinstance(item, Blocking) else item for item in arguments]
            named = {name: item._target if isinstance(item, Blocking) else item for name, item in options.items()}
            return self._run(lambda: value(*plain, **named))

        return call

    def __dir__(self) -> Iterable[str]:
        return [*dir(self._target), "each"]

    def each(self, name: str, arguments: Iterable[Any], *, in_flight: int = 256) -> list[Any]:
        """Call one method many times at once: `each("get", keys)`, or `each("put", files.items())`."""
        method: Callable[..., Awaitable[Any]] = getattr(self._target, name)
        calls = enumerate(arguments)
        results: dict[int, Any] = {}
        errors: list[Exception] = []

        async def work() -> None:
            try:
                for index, item in calls:
                    results[index] = await (method(*item) if isinstance(item, tuple) else method(item))
                    if errors:
                        return
            except Exception as error:
                errors.append(error)

        self._run(lambda: gather_all(work() for _ in range(max(1, in_flight))))
        if errors:
            raise errors[0]
        return [self._wrap(results[index]) for index in range(len(results))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Store(Blocking):
    """A blocking `Namespace`. Any thread may use it."""

    def __init__(self, directory: Path | str | None = None) -> None:
        super().__init__(None, asyncio.new_event_loop())
        self._thread = threading.Thread(target=self._loop.run_forever, name="crushstore", daemon=True)
        self._thread.start()
        try:
            self._target = self._run(lambda: open_namespace(directory))._target
        except BaseException:
            self.close()
            raise

    @property
    def mirrors(self) -> Blocking:
        from crushstore.mirror.api import Mirrors

        return Blocking(Mirrors(self._target), self._loop)

    @property
    def webhooks(self) -> Blocking:
        from crushstore.feed.notifications import Webhooks

        return Blocking(Webhooks(self._target), self._loop)

    def close(self) -> None:
        if self._loop.is_closed():
            return
        if self._target:
            self._run(self._target.close)
        self._run(self._loop.shutdown_asyncgens)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
