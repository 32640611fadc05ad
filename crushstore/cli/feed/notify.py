"""notify."""

from cyclopts import App

from crushstore.cli.console.logins import Authority, read_authority
from crushstore.cli.console.options import Directory, Json, Yes
from crushstore.cli.console.output import print_json, print_table, printable
from crushstore.cli.console.questions import confirm
from crushstore.cli.console.remote import opened
from crushstore.feed.notifications import ARN_PREFIX, Webhooks

notify = App(
    name="notify", help="Define the webhooks that buckets may send events to.\n\nExample: `crushstore notify list`"
)


@notify.command
async def add(name: str, url: str, /, *, authority: Authority = None, directory: Directory = None) -> None:
    """Define a webhook, or give one a new address. A bucket's owner then names it in a notification configuration.

    Example: `crushstore notify add ingest https://jobs.example.org/new-file`
    """
    async with opened(directory) as namespace:
        await Webhooks(namespace).add(name, url.strip(), authority=read_authority(authority) if authority else "")
    print(f"Buckets may now send their events to {ARN_PREFIX}{name}")


@notify.command(name="list")
async def list_webhooks(*, json: Json = False, directory: Directory = None) -> None:
    """List the webhooks, the buckets that name each, and how far it is behind. A URL's secret parts are left out.

    Example: `crushstore notify list`
    """
    async with opened(directory) as namespace:
        rows = await Webhooks(namespace).describe()
    if json:
        print_json(rows)
        return
    print_table(
        ("NAME", "URL", "BUCKETS", "LAG", "DROPPED"),
        [(row.name, row.url, ", ".join(row.buckets) or "-", f"{row.lag_seconds:.1f} s", row.dropped) for row in rows],
    )
    for row in rows:
        if row.stuck:
            print(printable(row.stuck))


@notify.command
async def remove(name: str, /, *, yes: Yes = False, directory: Directory = None) -> None:
    """Remove a webhook, and the buckets' rules that name it.

    Example: `crushstore notify remove ingest`
    """
    async with opened(directory) as namespace:
        webhooks = Webhooks(namespace)
        if any(row.name == name and row.stuck for row in await webhooks.describe()):
            confirm(f"the events that wait for {name} will never be sent.", yes)
        await webhooks.remove(name)
