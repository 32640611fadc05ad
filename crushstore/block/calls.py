"""The methods of the catalog, which is one object that describes every image, and of the stripes."""

from crushstore.block.records import Extent, FamilyBackup, Holder, Sighting, SweepPlan, View, Volume
from crushstore.wire.call import Call


class GetVolume(Call[Volume]):
    name: str


class ListVolumes(Call[list[Volume]]):
    """A page of images and snapshots, family by family. An empty one is the end."""

    after_family: int = 0
    after_name: str = ""


class CreateImage(Call[Volume]):
    """With an `importer`, which then holds it, the image is incomplete until `SetImageSize`."""

    effect = "write"
    name: str
    family: int
    size: int
    importer: Holder | None = None


class CloneImage(Call[Volume]):
    effect = "write"
    snapshot: str
    name: str


class GrowImage(Call[Volume]):
    effect = "write"
    name: str
    size: int


class SetImageSize(Call[Volume]):
    """By the holder, once nothing is left past that size."""

    effect = "free"
    name: str
    token: int
    size: int


class RenameImage(Call[None]):
    effect = "write"
    name: str
    new_name: str


class RollBackImage(Call[Volume]):
    effect = "free"
    snapshot: str


class RemoveVolume(Call[None]):
    effect = "free"
    name: str
    with_snapshots: bool = False


class TakeSnapshot(Call[Volume]):
    """On a held image this fails, and the holder is asked. Repeat it, with the same token, until the holder has."""

    effect = "write"
    name: str
    token: int


class SealGeneration(Call[Volume]):
    """By the holder, with no write in flight: take these snapshots, if `layer` is still the one being written."""

    effect = "free"
    name: str
    token: int
    layer: int
    snapshots: dict[str, int]


class HoldVolume(Call[Volume]):
    effect = "free"
    name: str
    holder: Holder


class RenewVolumeHold(Call[tuple[Volume, dict[str, int]]]):
    """Also returns the snapshots that are asked for, with their tokens."""

    name: str
    token: int


class ReleaseVolume(Call[None]):
    """By the holder, or by whoever has barred it."""

    effect = "free"
    name: str
    token: int


class SightHolders(Call[list[Sighting]]):
    name: str


class NoteDigest(Call[None]):
    """Of the snapshot with this name, if it still has this view."""

    effect = "free"
    idempotent = True
    name: str
    family: int
    view: View
    digest: bytes


class MakeFamilyBackup(Call[FamilyBackup]):
    effect = "free"
    family: int


class KeepFamilyBackup(Call[bool]):
    """To one of the catalog's backups. False if it is too old, and a new one must be made."""

    effect = "free"
    idempotent = True
    backup: FamilyBackup


class NextFamilyBackup(Call[FamilyBackup | None]):
    """From now on, backups from before that loss of the catalog are refused: its rebuilding may have missed them."""

    effect = "free"
    idempotent = True
    after_family: int
    loss_epoch: int


class RestoreFamily(Call[None]):
    """To a lost catalog, which serves again once it is sent None."""

    effect = "free"
    idempotent = True
    loss_epoch: int
    backup: FamilyBackup | None


class NextSweep(Call[SweepPlan | None]):
    """The plan of the next family that has records to free. With none in all, the catalog's chore ends."""

    effect = "free"
    idempotent = True
    after_family: int


class FinishSweep(Call[None]):
    effect = "free"
    idempotent = True
    family: int
    version: int


class ReadSegment(Call[memoryview], gc=False):
    """Offsets count from the image's start. The result is empty if it would be all holes."""

    view: View
    shared: int
    offset: int
    length: int


class WriteSegment(Call[None], gc=False):
    effect = "write"
    view: View
    shared: int
    offset: int
    data: memoryview


class ZeroStripe(Call[int]):
    """Make holes of what this stripe has between two offsets. Returns how far it got."""

    effect = "free"
    view: View
    shared: int
    start: int
    end: int


class MapStripe(Call[tuple[list[Extent], int]]):
    """Return the data that this stripe has from `start` on, and the offset up to which that is all of it."""

    view: View
    shared: int
    start: int


class MeasureStripe(Call[tuple[dict[int, int], bytes]]):
    """Return the bytes in each layer for a page of records, and where the next page starts, if there is one.

    `LOST_LAYER` is among them if anything there is lost.
    """

    start: bytes = b""


class MapStripeLoss(Call[tuple[list[Extent], int]]):
    """Like `MapStripe`, for the bytes that are lost."""

    view: View
    shared: int
    start: int
    end: int


class BoundStripeLoss(Call[None]):
    """No image of the family was larger than this when the stripe's PG was lost."""

    effect = "free"
    idempotent = True
    size: int


class CompareInStripe(Call[tuple[list[Extent], bytes, bool]]):
    """Return what only one of two views sees in a page of records, the next page, and whether the stripe was lost."""

    view: View
    other: View
    start: bytes


class TouchStripe(Call[None]):
    """Once this is answered, the stripe's primary has the caller's map."""


class FoldStripe(Call[float]):
    """Fold one segment that waits for it. Returns the seconds until it is worth asking again."""

    effect = "free"
    idempotent = True


class SweepStripe(Call[int | None]):
    """Free what no view sees in some segments. Returns the segment to go on from."""

    effect = "free"
    idempotent = True
    plan: SweepPlan
    segment: int
