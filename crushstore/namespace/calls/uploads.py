"""The calls of a multipart upload."""

from crushstore.namespace.calls.files import KeyCall
from crushstore.namespace.model.records import Condition, Details, Part, PartListing, Upload, Written


class CreateUpload(KeyCall[Upload]):
    effect = "write"
    token: int
    details: Details


class PutPart(KeyCall[Part]):
    effect = "write"
    upload: str
    part: Part


class ListParts(KeyCall[PartListing]):
    upload: str
    after: int
    limit: int


class CompleteUpload(KeyCall[Written]):
    effect = "write"
    action = "put"
    upload: str
    file_id: int
    parts: list[tuple[int, str]]
    details: Details | None
    condition: Condition | None
    min_part_bytes: int
    page_runs: int


class AbortUpload(KeyCall[None]):
    effect = "free"
    upload: str
