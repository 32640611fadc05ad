"""Ordered streams of encoded frames, which stall, break and go half-open."""

from collections import Counter, deque

from xxhash import xxh3_64

from crushstore.wire.framing import FrameReader, encode_frame

# What travels besides frames.
_OPEN, _CLOSE = "open", "close"


class End:
    """One end of a connection, and what it has sent that the other has not taken."""

    def __init__(self, network, name, process, receiver):
        self.network, self.name, self.process, self.receiver = network, name, process, receiver
        self.other = None
        self.address = None  # Until the other end has accepted.
        self.open = True
        self.stalls = 0
        self._queued = []
        self._sent = deque()
        self._moving = False
        self._unread = deque()
        self._backlog = 0
        self._reader = FrameReader()

    def send(self, message):
        if not self._queued:
            self.process.call_soon(self.flush)
        self._queued.append(message)

    def flush(self):
        messages, self._queued = self._queued, []
        if messages and self.open:
            frame = b"".join(encode_frame(messages))
            self.network.digest.update(frame)
            self._backlog += len(frame)
            self.transmit(frame)
            if self.network.tap:
                self.network.tap(self, messages)

    def backlog_bytes(self):
        return self._backlog

    def close(self):
        if self.open:
            self.vanish()
            self.transmit(_CLOSE)

    def vanish(self):
        self.open = False
        self.network.ends.pop(self, None)

    def lose_tail(self):
        for _ in range(self.network.world.random.randint(0, len(self._sent))):
            self._sent.pop()

    def reset(self):
        """Both ends hear that it broke, each in its own time, and some of what was on its way is lost."""
        for end in (self, self.other):
            end.lose_tail()
            end.hang_up()

    def hang_up(self):
        """Tell the other end that it is over, and not this one."""
        self.transmit(_CLOSE)

    def transmit(self, item):
        self._sent.append(item)
        self.move()

    def move(self):
        if self._sent and not self._moving:
            self._moving = True
            self.network.world.after(self.network.latency(), self._arrive)

    def _arrive(self):
        self._moving = False
        network, other = self.network, self.other
        if self.stalls or network.dark[other.name] or network.cuts[self.name, other.name]:
            network.stalled[self] = None
            return
        while self._sent:
            item = self._sent.popleft()
            if item is _OPEN:
                network.accept(self)
            elif other.open:
                other._unread.append(item)
            elif item is not _CLOSE and self.open:
                other.transmit(_CLOSE)
            if other._unread and self._sent and network.world.random.random() < 0.5:
                self.move()
                break
        if other._unread and other.open:
            network.world.after(0, other._read, process=other.process)

    def _read(self):
        frames, closed = [], False
        while self._unread and not closed:
            item = self._unread.popleft()
            closed = item is _CLOSE
            if not closed:
                frames.append(item)
        if frames and self.open:
            data = b"".join(frames)
            self.other._backlog -= len(data)
            messages = self._reader.feed(data)
            if self.network.world.trace:
                self.network.describe(self, messages)
            self.receiver.received(self, messages)
        if closed and self.open:
            self.vanish()
            self.receiver.closed(self)


class Network:
    """Machines go by the name of the one process that each runs, which is also the `socket` of its address."""

    def __init__(self, world, latency_seconds):
        self.world = world
        self.latency_seconds = latency_seconds
        self.late_chance = 0.0
        self.ends = {}
        self.stalled = {}
        self.listening = {}
        self.dark = Counter()  # Machines with no power.
        self.cuts = Counter()  # (from, to): nothing gets through.
        self.walls = Counter()  # (from, to): connections are refused.
        self.tap = None
        self.digest = xxh3_64()
        self.traces_messages = False

    def latency(self):
        random = self.world.random
        if self.late_chance and random.random() < self.late_chance:
            return random.expovariate(1 / 0.15)
        return self.latency_seconds * (0.2 + 1.6 * random.random())

    def accept(self, near):
        far = near.other
        process, receiver = self.listening.get(near.address, (None, None))
        if process is None or not process.alive or self.walls[near.name, far.name]:
            far.transmit(_CLOSE)
        else:
            far.process, far.receiver, far.open = process, receiver, True
            self.ends[far] = None

    def retry_stalled(self):
        stalled, self.stalled = self.stalled, {}
        for end in stalled:
            end.move()

    def describe(self, end, messages):
        if self.traces_messages:
            for message in messages:
                self.world.note(f"<- {end.other.name} {message!r:.400}")

    def attach(self, process):
        def killed(silently):
            for end in [end for end in self.ends if end.process is process]:
                if silently or self.world.random.random() < 0.5:
                    end.lose_tail()
                end.vanish() if silently else end.close()

        process.on_kill.append(killed)
        return _Interface(self, process)


class _Interface:
    """The product's `Network`, for one process."""

    def __init__(self, network, process):
        self._network, self._process = network, process

    def connect(self, address, receiver):
        network = self._network
        near, far = End(network, self._process.name, self._process, receiver), End(network, address.socket, None, None)
        near.other, far.other, near.address, far.open = far, near, address, False
        network.ends[near] = None
        near.transmit(_OPEN)
        return near

    async def listen(self, address, receiver):
        self._network.listening[address] = self._process, receiver
        return _Listener(self._network, address)


class _Listener:
    def __init__(self, network, address):
        self._network, self._address = network, address

    def close(self):
        self._network.listening.pop(self._address, None)
