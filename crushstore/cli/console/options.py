"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Directory = Annotated[
    Path | None,
    Parameter(name="--dir", help="The cluster's folder. Default: `$CRUSHSTORE_DIR`, else `~/.local/share/crushstore`."),
]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
Recursive = Annotated[bool, Parameter(name=["--recursive", "-r", "-R"], help="Include everything under a folder.")]
Force = Annotated[bool, Parameter(name=["--force", "-f"], help="Overwrite what is there.")]
Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Destroy data without asking.")]
