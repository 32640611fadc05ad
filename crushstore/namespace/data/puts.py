"""The commit of a whole file."""

from crushstore.errors import MethodError
from crushstore.namespace.calls.files import PutFile
from crushstore.namespace.data.sealing import labelled, seal_body
from crushstore.namespace.model.bucket_records import key_name_for
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Written
from crushstore.namespace.routing.links import call_with_condition
from crushstore.namespace.routing.route import Route


async def seal_and_put(route: Route, call: PutFile, key_name: str | None) -> Written:
    if key_name is not None:
        call.body = await seal_body(route.session, key_name, call.body)
    call.details = labelled(call.details, key_name)
    return await call_with_condition(route, call)


async def put_small(route: Route, call: PutFile) -> Written:
    """For a file that is all body. A shard that knows of a newer default refuses it before any disk has it."""
    key_name = key_name_for(call.details, route.table.info.settings)
    if key_name is None:
        try:
            return await call_with_condition(route, call)
        except MethodError as error:
            if error.code != Code.MUST_SEAL:
                raise
            key_name = error.detail.decode()
    return await seal_and_put(route, call, key_name)
