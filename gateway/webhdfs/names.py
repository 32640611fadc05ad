"""MKDIRS, RENAME and DELETE. Each needs what S3 would ask for the same effect, for every key that it touches."""

from crushstore.access.needs import to_carry_over, to_delete, to_list, to_write
from crushstore.errors import MethodError
from crushstore.namespace import tree
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Head
from gateway.http import Response
from gateway.webhdfs import folders
from gateway.webhdfs.call import Call, split
from gateway.webhdfs.replies import DENIED, EXISTS, INVALID, NOT_EMPTY, UNSUPPORTED, RemoteError, boolean

_NOT_RENAMED = (Code.NO_SUCH_KEY, Code.EXISTS, Code.NOT_EMPTY, Code.NOT_A_FOLDER)


async def mkdirs(call: Call) -> Response:
    if call.key:
        await call.require(to_write(f"{call.key}/", replace=False))
        await tree.make_folder(call.bucket, call.key, call.new_details(), exist_ok=True)
    return boolean(True)


def _refuse_bucket(key: str) -> None:
    if not key:
        raise RemoteError(DENIED, "WebHDFS does not move or remove a bucket. Use a folder in it.")


async def delete(call: Call) -> Response:
    _refuse_bucket(call.key)
    bucket, prefix, recursive = call.bucket, f"{call.key}/", call.flag("recursive")
    entry = await tree.stat(bucket, call.key)
    if entry and entry.file:
        await call.require(to_delete(call.key))
        await folders.keep_parent(call, call.key)
        return boolean((await bucket.delete(call.key)).existed)
    if not call.allows(to_delete(call.key)):
        await call.require(to_delete(prefix))
    await call.require(to_list(call.key, deep=True))
    if entry is None:
        return boolean(False)

    async def permit(keys: list[str]) -> None:
        await call.require(to_list(call.key, deep=True), *map(to_delete, keys))

    if not recursive and [key for key, _ in (await bucket.list(prefix, limit=2)).files] != [prefix]:
        raise RemoteError(NOT_EMPTY, f"{call.path} is a folder that is not empty")
    if not recursive:
        await permit([prefix])
    await folders.keep_parent(call, call.key)
    await (tree.remove_tree(bucket, call.key, permit=permit) if recursive else bucket.remove_folder(prefix))
    return boolean(True)


async def rename(call: Call) -> Response:
    """With `renameoptions`, a refusal is an error. Without, it is `false`, and a folder as target takes the source."""
    if "destination" not in call.parameters:
        raise RemoteError(INVALID, "RENAME needs a destination")
    name, target = split(call.parameters["destination"])
    _refuse_bucket(call.key)
    if name != call.bucket_name:
        raise RemoteError(UNSUPPORTED, "a rename is atomic, so it stays within one bucket")
    bucket, source, options = call.bucket, call.key, call.parameters.get("renameoptions")
    head = await tree.head_or_none(bucket, source)
    onto_folder = source != target and await tree.is_folder(bucket, target)
    if onto_folder and options is None:
        target, onto_folder = tree.prefix_of(target) + source.rpartition("/")[2], False
    _refuse_bucket(target)
    old_parent, new_parent = source.rpartition("/")[0], target.rpartition("/")[0]
    if head is None:
        source, target = f"{source}/", f"{target}/"
    replace = source == target or "overwrite" in (options or "").lower()
    if head:
        await call.require(to_delete(source), to_carry_over(source, target, head, replace=replace))
    else:
        await call.require(to_delete(source), to_write(target, replace=replace), to_list(call.key, deep=True))
    if head and onto_folder:
        raise RemoteError(EXISTS, f"/{name}/{target} already exists as a folder")

    def check(old: str, new: str, moved: Head) -> None:
        call.check(to_delete(old))
        call.check(to_carry_over(old, new, moved, replace=replace))

    def alike() -> bool:
        return call.may_move_whole(source, target, replace=replace)

    try:
        if old_parent != new_parent:
            await tree.refuse_beneath_file(bucket, target.removesuffix("/"))
            if head or await tree.is_folder(bucket, call.key):
                await folders.keep_parent(call, call.key)
        await tree.move(bucket, source, bucket, target, replace=replace, check=check, alike=alike)
    except MethodError as error:
        if options is not None or error.code not in _NOT_RENAMED:
            raise
        return boolean(False)
    await folders.note_change(call, target.removesuffix("/"))
    return boolean(True) if options is None else Response(200)
