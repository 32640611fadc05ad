"""What a supervisor becomes at `restart`: `python -P -m deploy.successor --dir FOLDER`."""

import argparse
import os

import msgspec

from crushstore.host.folder import find
from deploy.supervisor import handover, host


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m deploy.successor", description=__doc__)
    parser.add_argument("--dir", required=True)
    parser.add_argument("--rehearse", action="store_true", help="only show that this release could take over")
    options = parser.parse_args()
    folder = find(options.dir)
    inherited = msgspec.json.decode(os.environ.pop(handover.VARIABLE), type=handover.Handover)
    if folder.config().uses_own_certificate:
        import deploy.supervisor.membership  # noqa: F401
    if not options.rehearse:
        host.resume(folder, inherited)


if __name__ == "__main__":
    main()
