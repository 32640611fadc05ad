"""POSIX fields as metadata."""

import stat

import pytest

from crushstore.namespace.model.file.metadata import posix_in, shown_metadata, still_true
from crushstore.namespace.model.records import Details

OWNER = {"uid": "0", "gid": "0"}


@pytest.mark.parametrize(
    ("text", "is_folder", "mode"),
    [
        *((text, False, 0o100644) for text in ("100644", "0100644", "33188", "644", "0644")),
        *((text, True, 0o40755) for text in ("40755", "16877", "755")),
        ("16777", True, 0o40611),
        ("104755", False, 0o100755),
        *((text, False, None) for text in ("fast", "", "-1", "40755", "9" * 5000, "1")),
    ],
)
def test_modes(text, is_folder, mode):
    posix = posix_in({"mode": text} | OWNER, is_folder, 0, None, trusted=False)
    assert (posix and posix.mode) == mode


def test_only_the_trusted_make_devices_and_programs_that_run_as_another():
    device, program = {"mode": "060666", "rdev": "801"} | OWNER, {"mode": "104755"} | OWNER
    assert posix_in(device, False, 0, b"", trusted=False) is None
    assert posix_in(device, False, 0, b"", trusted=True).device == 0x801
    assert posix_in(program, False, 0, b"x", trusted=True).mode & stat.S_ISUID


@pytest.mark.parametrize("time", ["1700000000.25", "2023-11-14T22:13:20.25Z", "2023-11-14T23:13:20.250+01:00"])
def test_times_are_read_and_stay_as_written(time):
    metadata = {"mode": "33188", "mtime": time, "atime": "not a time"} | OWNER
    posix = posix_in(metadata, False, 0, None, trusted=False)
    assert posix.mtime_ns == 1700000000_250000000
    assert shown_metadata(Details(metadata=metadata, posix=posix)) == metadata


def test_only_what_describes_the_bytes_goes_with_them():
    stale = "mtime md5chksum sha256 Content-MD5 s3cmd-attrs large_file_sha1 src_last_modified_millis file-size checksum"
    kept = "author hashtag shape shard mode uid btime sized"
    assert list(still_true(dict.fromkeys(f"{stale} {kept}".split(), ""))) == kept.split()
