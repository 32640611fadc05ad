"""mapreduce."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.interrupts import unwind_on_termination
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import counted, format_bytes, print_json, print_table, printable, progress
from crushstore.errors import CrushstoreError
from crushstore.mapreduce import Result, run


def mapreduce(
    *,
    input: Annotated[list[str], Parameter(help="A file, a folder or a glob. Repeat it for more.")],
    output: Annotated[str, Parameter(help="A folder that does not exist yet.")],
    mapper: Annotated[str, Parameter(help="A shell command that reads lines and writes `KEY<tab>VALUE` lines.")],
    reducer: Annotated[str | None, Parameter(help="Gets those lines, sorted by key. Default: `cat`.")] = None,
    combiner: Annotated[str | None, Parameter(help="Shrinks sorted lines before the shuffle.")] = None,
    reducers: Annotated[int, Parameter(help="How many parts to write. With 0 the mappers write them.")] = 1,
    file: Annotated[list[Path] | None, Parameter(help="A local file to put in each task's folder.")] = None,
    cmdenv: Annotated[list[str] | None, Parameter(help="`NAME=VALUE`, for the commands' environment.")] = None,
    per_file: Annotated[bool, Parameter(help="Never give one mapper process lines of two files.")] = False,
    split_bytes: Annotated[int | None, Parameter(help="Input for one map task. Default: 4 to 128 MiB.")] = None,
    workers: Annotated[int | None, Parameter(help="Workers on this host. Default: one for each core.")] = None,
    scheduler: Annotated[str | None, Parameter(help="The address of a Dask scheduler that is running.")] = None,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Run a job with Hadoop streaming's contract. It writes `part-00000` and on, then `_SUCCESS`.

    Example: `crushstore mapreduce --input books --output books/_counts --mapper 'tr -s " " "\\n"' --reducer 'uniq -c'`
    """
    for assignment in cmdenv or ():
        if assignment.find("=") < 1:
            raise CrushstoreError(f"--cmdenv takes NAME=VALUE, not {assignment!r}")
    unwind_on_termination()
    with progress("starting") as bar:

        def show(phase: str, done: int, total: int) -> None:
            bar.description, bar.done, bar.total = phase, done, total

        result = run(
            input,
            output,
            mapper,
            reducer,
            combiner=combiner,
            reducers=reducers,
            files=file or (),
            environment=dict(assignment.split("=", 1) for assignment in cmdenv or ()),
            per_file=per_file,
            split_bytes=split_bytes,
            workers=workers,
            scheduler=scheduler,
            directory=directory,
            progress=show,
        )
    if json:
        print_json(result)
    else:
        _describe(result)


def _describe(result: Result) -> None:
    read = f"{counted(result.input_files, 'file')}, {format_bytes(result.input_bytes)}"
    print(f"read   {read}, {result.local_share:.0%} of it locally")
    ran = f"{counted(result.maps, 'map')} and {counted(result.reduces, 'reduce')}"
    print(f"ran    {ran} on {counted(len(result.hosts), 'host')} in {result.seconds:.1f} s")
    wrote = f"{counted(len(result.parts), 'part')}, {format_bytes(result.output_bytes)}"
    print(f"wrote  {wrote}, to {printable(result.output)}")
    if result.counters:
        print()
        rows = [(group, *counter) for group, counters in result.counters.items() for counter in counters.items()]
        print_table(("GROUP", "COUNTER", "VALUE"), rows)
