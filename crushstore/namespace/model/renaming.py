"""What a rename may do, whether one shard does it or a move."""

from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import KEY_BYTES
from crushstore.namespace.model.records import Head

# A stored key differs in length from its path by at most this, so it fits in a record's name.
PREFIX_DRIFT_BYTES = 512
# No exchange of prefixes can give a shorter stored key a path that is too long.
LONG_KEY_BYTES = KEY_BYTES - PREFIX_DRIFT_BYTES


def is_file_renamed(target: str, file: Head, old: Head | None, is_folder: bool, may_replace: bool) -> bool:
    """Refuse a target that is in the way. False means that nothing is to be done."""
    if (old or is_folder) and not may_replace:
        raise refusal(Code.EXISTS, f"{target} already exists")
    if is_folder:
        raise refusal(Code.IS_A_FOLDER, f"{target} is a folder")
    # As in POSIX, two names of one file both stay.
    return not (old and file.link and file.file_id == old.file_id)
