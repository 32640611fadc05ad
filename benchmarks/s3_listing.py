"""What a page of a listing costs as the bucket grows a hundredfold. The peer in each row is the small bucket."""

import asyncio
import random
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from statistics import median

import uvloop

from benchmarks.harness import OURS, Row, Run, Store, seconds_of
from crushstore.folder import connect
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.bucket_records import BucketSettings

SMALL, LARGE, MARKERS = 10_000, 1_000_000, 100_000
FOLDERS = 2000
PAGES = 15
IN_FLIGHT = 2000


def key_of(number: int) -> str:
    return f"data/{number % FOLDERS:04}/{number:07}"


async def fill(store: Store) -> None:
    async def each(count: int, work: Callable[[int], Awaitable[object]]) -> None:
        for start in range(0, count, IN_FLIGHT):
            await asyncio.gather(*map(work, range(start, min(start + IN_FLIGHT, count))))

    async with Namespace(await connect(store.directory)) as namespace:
        for name, count in ("small", SMALL), ("large", LARGE), ("marked", SMALL):
            bucket = await namespace.create_bucket(name, settings=BucketSettings("enabled"))
            await each(count, lambda number, bucket=bucket: bucket.put(key_of(number), b"x"))
        # These sort before every live key.
        await each(MARKERS, lambda number: bucket.delete(f"data/-gone/{number:07}"))


def compare(run: Run) -> Iterator[Row | None]:
    import boto3
    import httpx
    from botocore.config import Config

    with run.crushstore() as store, httpx.Client(trust_env=False) as http:
        print(f"Writing {LARGE + 2 * SMALL + MARKERS:,} keys first.", file=sys.stderr)
        uvloop.run(fill(store))
        s3 = boto3.client(
            "s3",
            store.env["AWS_REGION"],
            endpoint_url=store.env["AWS_ENDPOINT_URL"],
            aws_access_key_id=store.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=store.env["AWS_SECRET_ACCESS_KEY"],
            config=Config(signature_version="s3v4"),
        )

        def milliseconds(bucket: str, delimiter: str, from_start: bool) -> float:
            def fetch(url: str) -> None:
                if b"<KeyCount>1000<" not in http.get(url).content:
                    raise RuntimeError(f"a page of {bucket} is not full")

            starts = ["" if from_start else f"data/{random.randrange(FOLDERS // 2 - 1):04}" for _ in range(PAGES)]
            asked = {"Bucket": bucket, "Prefix": "data/", "Delimiter": delimiter}
            urls = [s3.generate_presigned_url("list_objects_v2", asked | {"StartAfter": start}) for start in starts]
            return 1000 * median(seconds_of(partial(fetch, url)) for url in urls)

        for title, bucket, delimiter in (
            ("1,000 keys of 1,000,000", "large", ""),
            ("1,000 prefixes of 1,000,000 keys", "large", "/"),
            ("1,000 keys behind 100,000 delete markers", "marked", ""),
            ("1,000 prefixes behind 100,000 delete markers", "marked", "/"),
        ):
            contenders = {
                name: partial(milliseconds, each, delimiter, bucket == "marked")
                for name, each in ((OURS, bucket), ("10,000 keys:", "small"))
            }
            yield run.take_turns(f"A page of {title}", "ms", contenders, higher_is_better=False)
