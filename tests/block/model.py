"""Random writes, trims, snapshots, clones, rollbacks and resizes, checked against plain byte arrays."""

from random import Random

from crushstore.block import Images

MIB = 1 << 20
SIZES = [2 * MIB + 4096, MIB + 777, 2 * MIB]


class Model:
    def __init__(self, client, seed, background=None):
        self.images = Images(client)
        self.random = Random(seed)
        self.background = background
        self.prefix = f"model{seed}-"
        self.contents = {}
        self.count = 0

    def new_name(self):
        self.count += 1
        return f"{self.prefix}{self.count}"

    def pick(self, snapshot):
        names = [name for name in self.contents if ("@" in name) == snapshot]
        return self.random.choice(names) if names else None

    def span(self, size):
        random = self.random
        unit = random.choice([1, 512, 4096, 4096, 65536])
        offset = random.randrange(size if random.random() < 0.5 else min(size, 200_000)) // unit * unit
        return offset, min(size - offset, unit * random.choice([1, 1, 2, 7, 40, 700]))

    async def run(self, steps):
        for _ in range(steps):
            if not self.pick(False):
                name, size = self.new_name(), self.random.choice(SIZES)
                await self.images.create(name, size)
                self.contents[name] = bytearray(size)
            actions = [self.change] * 6 + [self.snapshot, self.remove] * 2 + [self.clone, self.roll_back, self.resize]
            await self.random.choice(actions)()
            await self.between()
            if self.contents:
                await self.check(self.random.choice(list(self.contents)))
        for name in self.contents:
            await self.check(name)

    async def between(self):
        if self.background:
            await self.background()

    async def change(self):
        name = self.pick(False)
        content = self.contents[name]
        async with self.images.open(name, "the model") as disk:
            for _ in range(self.random.choice([1, 5, 25])):
                offset, length = self.span(len(content))
                if self.random.random() < 0.3:
                    await disk.zero(offset, length)
                    content[offset : offset + length] = bytes(length)
                else:
                    data = (self.random.randbytes(251) * (length // 251 + 1))[:length]
                    await disk.write(offset, data)
                    content[offset : offset + length] = data
                if self.random.random() < 0.1:
                    await self.between()
                offset, length = self.span(len(content))
                assert same(await disk.read(offset, length), content[offset : offset + length]), (name, offset, length)

    async def snapshot(self):
        image = self.pick(False)
        name = f"{image}@{self.new_name()}"
        await self.images.snapshot(name)
        self.contents[name] = bytes(self.contents[image])

    async def clone(self):
        if snapshot := self.pick(True):
            await self.images.clone(snapshot, name := self.new_name())
            self.contents[name] = bytearray(self.contents[snapshot])

    async def roll_back(self):
        if snapshot := self.pick(True):
            await self.images.roll_back(snapshot)
            self.contents[snapshot.partition("@")[0]] = bytearray(self.contents[snapshot])

    async def resize(self):
        name, size = self.pick(False), self.random.choice(SIZES)
        await (self.images.grow if size >= len(self.contents[name]) else self.images.shrink)(name, size)
        self.contents[name] = self.contents[name][:size].ljust(size, b"\0")

    async def remove(self):
        several = sum("@" not in name for name in self.contents) > 2
        if name := self.pick(not several or self.random.random() < 0.6):
            await self.images.remove(name, with_snapshots=True)
            self.contents = {one: data for one, data in self.contents.items() if name not in (one, one.split("@")[0])}

    async def check(self, name):
        content = self.contents[name]
        async with self.images.open(name, "the model", read_only=True) as disk:
            assert disk.size == len(content)
            assert same(await disk.read(0, disk.size), content), name
            offset = 0
            while offset < disk.size:
                for length, is_data in await disk.runs(offset, disk.size - offset, 7):
                    assert is_data or same(content[offset : offset + length], bytes(length)), (name, offset)
                    offset += length

    async def remove_all(self):
        for name in [name for name in self.contents if "@" not in name]:
            await self.images.remove(name, with_snapshots=True)


def same(one, other):
    """pytest would take minutes to show how two long values differ."""
    return one == other
