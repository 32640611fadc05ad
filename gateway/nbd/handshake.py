"""Fixed newstyle negotiation, with no I/O: bytes go in, and replies and the next step come out."""

from dataclasses import dataclass
from enum import Enum, auto

from crushstore.block import Disk
from gateway.nbd import protocol as nbd

_MAX_OPTION_BYTES = 64 << 10
_MAX_OPTIONS = 1000
_CLIENT_FLAGS_BYTES = 4
_HANDSHAKE_FLAGS = nbd.FLAG_FIXED_NEWSTYLE | nbd.FLAG_NO_ZEROES

GREETING = nbd.GREETING.pack(nbd.INIT_MAGIC, nbd.OPTION_MAGIC, _HANDSHAKE_FLAGS)


class Step(Enum):
    READ = auto()
    START_TLS = auto()
    TRANSMIT = auto()
    CLOSE = auto()


@dataclass
class Terms:
    """What the client and the server agreed on."""

    size: int = 0
    structured: bool = False
    allocation: bool = False


class _OptionError(Exception):
    def __init__(self, reply: int, message: str) -> None:
        self.reply = reply
        self.message = message


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def take(self, length: int) -> bytes:
        self._at += length
        if self._at > len(self._data):
            raise _OptionError(nbd.REP_ERR_INVALID, "the option's data ends too soon")
        return self._data[self._at - length : self._at]

    def number(self, length: int) -> int:
        return int.from_bytes(self.take(length))

    def string(self) -> bytes:
        return self.take(self.number(4))

    def end(self) -> None:
        if self._at != len(self._data):
            raise _OptionError(nbd.REP_ERR_INVALID, "the option has more data than it should")


class Handshake:
    """With `tls`, the server is in the specification's FORCEDTLS mode, else in NOTLS."""

    def __init__(self, disk: Disk, *, tls: bool) -> None:
        self.terms = Terms()
        self.unread = bytearray()
        self._disk = disk
        self._name = disk.volume.name.encode()
        self._offers_tls = self._awaits_tls = tls
        self._client_flags: int | None = None
        self._options = 0
        self._skipping = 0
        self._replies: list[bytes] = []

    def feed(self, data: bytes) -> tuple[bytes, Step]:
        self.unread += data
        step = self._parse()
        replies, self._replies = b"".join(self._replies), []
        return replies, step

    def _parse(self) -> Step:
        unread = self.unread
        if self._client_flags is None:
            if len(unread) < _CLIENT_FLAGS_BYTES:
                return Step.READ
            self._client_flags = int.from_bytes(unread[:_CLIENT_FLAGS_BYTES])
            del unread[:_CLIENT_FLAGS_BYTES]
            if self._client_flags & ~_HANDSHAKE_FLAGS:
                return Step.CLOSE
        while True:
            skipped = min(self._skipping, len(unread))
            self._skipping -= skipped
            del unread[:skipped]
            if len(unread) < nbd.OPTION.size:
                return Step.READ
            magic, option, length = nbd.OPTION.unpack_from(unread)
            if magic != nbd.OPTION_MAGIC or length > nbd.MAX_PAYLOAD_BYTES or self._options >= _MAX_OPTIONS:
                return Step.CLOSE
            end = nbd.OPTION.size + length
            if length > _MAX_OPTION_BYTES:
                data = None
            elif len(unread) < end:
                return Step.READ
            else:
                data = bytes(unread[nbd.OPTION.size : end])
            self._skipping = end
            self._options += 1
            try:
                step = self._answer(option, data)
            except _OptionError as error:
                if option == nbd.OPT_EXPORT_NAME:  # It has no way to fail.
                    return Step.CLOSE
                self._reply(option, error.reply, error.message.encode())
                continue
            if step is not Step.READ:
                del unread[:end]
                self._skipping = 0
                # What was sent in the clear must never count as sent under TLS.
                return Step.CLOSE if step is Step.START_TLS and unread else step

    def _reply(self, option: int, reply: int, data: bytes = b"") -> None:
        self._replies.append(nbd.OPTION_REPLY.pack(nbd.OPTION_REPLY_MAGIC, option, reply, len(data)) + data)

    def _answer(self, option: int, data: bytes | None) -> Step:
        if option == nbd.OPT_ABORT:
            self._reply(option, nbd.REP_ACK)
            return Step.CLOSE
        if self._awaits_tls and option != nbd.OPT_STARTTLS:
            raise _OptionError(nbd.REP_ERR_TLS_REQD, "this server needs TLS, with a client certificate")
        if option == nbd.OPT_SET_META_CONTEXT:
            self.terms.allocation = False  # Even if it fails.
        if data is None:
            raise _OptionError(nbd.REP_ERR_TOO_BIG, f"an option may have {_MAX_OPTION_BYTES} bytes")
        fields, step = _Fields(data), Step.READ
        match option:
            case nbd.OPT_EXPORT_NAME:
                self._check_export(data)
                padding = b"" if (self._client_flags or 0) & nbd.FLAG_NO_ZEROES else bytes(124)
                self._replies.append(self._describe_export() + padding)
                return Step.TRANSMIT
            case nbd.OPT_STARTTLS:
                fields.end()
                self._start_tls()
                step = Step.START_TLS
            case nbd.OPT_LIST:
                fields.end()
                self._reply(option, nbd.REP_SERVER, len(self._name).to_bytes(4) + self._name)
            case nbd.OPT_STRUCTURED_REPLY:
                fields.end()
                self.terms.structured = True
            case nbd.OPT_INFO | nbd.OPT_GO:
                self._inform(option, fields)
                step = Step.TRANSMIT if option == nbd.OPT_GO else Step.READ
            case nbd.OPT_LIST_META_CONTEXT | nbd.OPT_SET_META_CONTEXT:
                self._match_contexts(option, fields)
            case _:
                raise _OptionError(nbd.REP_ERR_UNSUP, f"this server has no option {option}")
        self._reply(option, nbd.REP_ACK)
        return step

    def _start_tls(self) -> None:
        if not self._offers_tls:
            raise _OptionError(nbd.REP_ERR_POLICY, "this server was started without TLS")
        if not self._awaits_tls:
            raise _OptionError(nbd.REP_ERR_INVALID, "TLS has already started")
        self._awaits_tls = False

    def _check_export(self, name: bytes) -> None:
        if name not in (b"", self._name):
            raise _OptionError(nbd.REP_ERR_UNKNOWN, f"this server's only export is {self._disk.volume.name}")

    def _describe_export(self) -> bytes:
        flags = nbd.FLAG_HAS_FLAGS | nbd.FLAG_SEND_FLUSH | nbd.FLAG_SEND_FUA | nbd.FLAG_CAN_MULTI_CONN
        if self._disk.read_only:
            flags |= nbd.FLAG_READ_ONLY
        else:
            flags |= nbd.FLAG_SEND_TRIM | nbd.FLAG_SEND_WRITE_ZEROES | nbd.FLAG_SEND_FAST_ZERO
        if self.terms.structured:
            flags |= nbd.FLAG_SEND_DF
        self.terms.size = self._disk.size
        return nbd.EXPORT.pack(self.terms.size, flags)

    def _inform(self, option: int, fields: _Fields) -> None:
        name = fields.string()
        wanted = {fields.number(2) for _ in range(fields.number(2))}
        fields.end()
        self._check_export(name)
        answers = {
            nbd.INFO_EXPORT: self._describe_export(),
            nbd.INFO_NAME: self._name,
            nbd.INFO_BLOCK_SIZE: nbd.BLOCK_SIZES.pack(1, nbd.PREFERRED_BLOCK_BYTES, nbd.MAX_PAYLOAD_BYTES),
        }
        for kind, answer in answers.items():
            if kind in wanted or kind == nbd.INFO_EXPORT:
                self._reply(option, nbd.REP_INFO, kind.to_bytes(2) + answer)

    def _match_contexts(self, option: int, fields: _Fields) -> None:
        name = fields.string()
        queries = {fields.string() for _ in range(fields.number(4))}
        fields.end()
        self._check_export(name)
        if option == nbd.OPT_LIST_META_CONTEXT:
            if not queries or queries & {b"base:", nbd.ALLOCATION_CONTEXT}:
                self._reply(option, nbd.REP_META_CONTEXT, bytes(4) + nbd.ALLOCATION_CONTEXT)
        elif not self.terms.structured:
            raise _OptionError(nbd.REP_ERR_INVALID, "block status needs structured replies first")
        elif nbd.ALLOCATION_CONTEXT in queries:
            self.terms.allocation = True
            self._reply(option, nbd.REP_META_CONTEXT, nbd.ALLOCATION_CONTEXT_ID.to_bytes(4) + nbd.ALLOCATION_CONTEXT)
