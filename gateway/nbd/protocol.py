"""The numbers and layouts of the NBD protocol, under its specification's names less the `NBD_`."""

from struct import Struct

INIT_MAGIC = 0x4E42444D41474943
OPTION_MAGIC = 0x49484156454F5054
OPTION_REPLY_MAGIC = 0x3E889045565A9
REQUEST_MAGIC = 0x25609513
SIMPLE_REPLY_MAGIC = 0x67446698
STRUCTURED_REPLY_MAGIC = 0x668E33EF

GREETING = Struct(">QQH")  # Two magics, flags.
OPTION = Struct(">QII")  # Magic, option, length.
OPTION_REPLY = Struct(">QIII")  # Magic, option, type, length.
EXPORT = Struct(">QH")  # Size, transmission flags.
BLOCK_SIZES = Struct(">III")  # Minimum, preferred, largest payload.
REQUEST = Struct(">IHHQQI")  # Magic, flags, command, cookie, offset, length.
SIMPLE_REPLY = Struct(">IIQ")  # Magic, error, cookie.
CHUNK = Struct(">IHHQI")  # Magic, flags, type, cookie, length.
DATA_CHUNK = Struct(">IHHQIQ")  # The same, then the offset.
ERROR = Struct(">IH")  # Error, length of the message.
DESCRIPTOR = Struct(">II")  # Length, state.

MAX_PAYLOAD_BYTES = 32 << 20
PREFERRED_BLOCK_BYTES = 4096
MAX_STRING_BYTES = 4096

FLAG_FIXED_NEWSTYLE = 1 << 0
FLAG_NO_ZEROES = 1 << 1

FLAG_HAS_FLAGS = 1 << 0
FLAG_READ_ONLY = 1 << 1
FLAG_SEND_FLUSH = 1 << 2
FLAG_SEND_FUA = 1 << 3
FLAG_SEND_TRIM = 1 << 5
FLAG_SEND_WRITE_ZEROES = 1 << 6
FLAG_SEND_DF = 1 << 7
FLAG_CAN_MULTI_CONN = 1 << 8
FLAG_SEND_FAST_ZERO = 1 << 11

OPT_EXPORT_NAME = 1
OPT_ABORT = 2
OPT_LIST = 3
OPT_STARTTLS = 5
OPT_INFO = 6
OPT_GO = 7
OPT_STRUCTURED_REPLY = 8
OPT_LIST_META_CONTEXT = 9
OPT_SET_META_CONTEXT = 10

REP_ACK = 1
REP_SERVER = 2
REP_INFO = 3
REP_META_CONTEXT = 4
REP_ERR_UNSUP = 1 << 31 | 1
REP_ERR_POLICY = 1 << 31 | 2
REP_ERR_INVALID = 1 << 31 | 3
REP_ERR_TLS_REQD = 1 << 31 | 5
REP_ERR_UNKNOWN = 1 << 31 | 6
REP_ERR_TOO_BIG = 1 << 31 | 9

INFO_EXPORT = 0
INFO_NAME = 1
INFO_BLOCK_SIZE = 3

CMD_READ = 0
CMD_WRITE = 1
CMD_DISC = 2
CMD_FLUSH = 3
CMD_TRIM = 4
CMD_WRITE_ZEROES = 6
CMD_BLOCK_STATUS = 7

CMD_FLAG_FUA = 1 << 0
CMD_FLAG_NO_HOLE = 1 << 1
CMD_FLAG_DF = 1 << 2
CMD_FLAG_REQ_ONE = 1 << 3
CMD_FLAG_FAST_ZERO = 1 << 4

REPLY_FLAG_DONE = 1 << 0
REPLY_TYPE_NONE = 0
REPLY_TYPE_OFFSET_DATA = 1
REPLY_TYPE_BLOCK_STATUS = 5
REPLY_TYPE_ERROR = 1 << 15 | 1

ALLOCATION_CONTEXT = b"base:allocation"
ALLOCATION_CONTEXT_ID = 1  # Ours to choose.
STATE_HOLE = 1 << 0
STATE_ZERO = 1 << 1

EPERM = 1
EIO = 5
EINVAL = 22
ENOSPC = 28
EOVERFLOW = 75
ENOTSUP = 95
