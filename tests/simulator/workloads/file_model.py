"""A bucket on one machine that never fails: a dict of ETags by key. Each put has an ETag of its own."""

from crushstore.namespace.model.codes import Code


def _get(files, key):
    return files.get(key, Code.NO_SUCH_KEY)


def _put(files, key, etag, condition):
    if condition and condition.etag and key not in files:
        return Code.NO_SUCH_KEY
    if condition and key in files and condition.etag != files[key]:
        return Code.PRECONDITION_FAILED
    files[key] = etag
    return None


def _delete(files, key, condition):
    if condition and key in files and condition.etag != files[key]:
        return Code.PRECONDITION_FAILED
    return files.pop(key, None) is not None


def _under(files, name):
    """What a name stands for, by what follows it."""
    return {key[len(name) :]: etag for key, etag in files.items() if key.startswith(name)}


def _place(files, name, found):
    for rest in _under(files, name):
        del files[name + rest]
    files.update({name + rest: etag for rest, etag in found.items()})


def _rename(files, source, target, may_replace):
    moved, replaced = _under(files, source), _under(files, target)
    if not moved:
        return Code.NO_SUCH_KEY
    if replaced and not may_replace:
        return Code.EXISTS
    if replaced and target.endswith("/"):
        return Code.NOT_EMPTY
    if moved != replaced:  # Two names of one file both stay.
        _place(files, source, {})
        _place(files, target, moved)
    return None


def _exchange(files, one, other):
    first, second = _under(files, one), _under(files, other)
    if not first or not second:
        return Code.NO_SUCH_KEY
    _place(files, one, second)
    _place(files, other, first)
    return None


def _link(files, source, target):
    if source not in files:
        return Code.NO_SUCH_KEY
    if target in files:
        return Code.EXISTS
    files[target] = files[source]
    return None


_CALLS = {"get": _get, "put": _put, "delete": _delete, "rename": _rename, "exchange": _exchange, "link": _link}
_CALLS["has"] = lambda files, folder: bool(_under(files, folder))


def step_files(state, operation):
    name, *arguments = operation.call
    files = dict(state)
    result = _CALLS[name](files, *arguments)
    # With no source and a taken target, a link may name either fault.
    either = name == "link" and operation.result == Code.EXISTS and arguments[1] in dict(state)
    return [frozenset(files.items())] if operation.allows(result) or either else []


# The state is None with no bucket, and otherwise whether its one key exists.
_SPARE_BUCKET = {
    "create": {None: (False, None), False: (False, Code.BUCKET_EXISTS), True: (True, Code.BUCKET_EXISTS)},
    "remove": {None: (None, Code.NO_SUCH_BUCKET), False: (None, None), True: (True, Code.BUCKET_NOT_EMPTY)},
    "put": {None: (None, Code.NO_SUCH_BUCKET), False: (True, None), True: (True, None)},
    "delete": {None: (None, Code.NO_SUCH_BUCKET), False: (False, None), True: (False, None)},
    "look": {state: (state, state) for state in (None, False, True)},
}


def step_spare_bucket(state, operation):
    after, result = _SPARE_BUCKET[operation.call][state]
    return [after] if operation.allows(result) else []
