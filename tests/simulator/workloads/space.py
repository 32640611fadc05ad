"""The edits workload, and then a sparse file whose chunks must stay within a bound of its live bytes."""

import contextlib
from dataclasses import replace

from crushstore.namespace.model.records import Details
from osd.methods.shard.state import RESTING_CHORE
from osd.store.address import name_and_key
from tests.simulator.audit import eventually, read_disks, settle
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.edits import Edits

_FIRST = 5000  # Past what a body takes.


class Space(Edits, seeds=6):
    @staticmethod
    def adapt(plan, random):
        """It reads the disks before they are scrubbed."""
        return Edits.adapt(replace(plan, faults=tuple(name for name in plan.faults if name != "rot")), random)

    async def _chunk_bytes(self):
        await eventually(self.cluster, lambda: self.why_unfinished(RESTING_CHORE), "leak")
        await settle(self.cluster)
        records = read_disks(self.cluster)
        return sum(len(value) for address, value in records.items() if name_and_key(address)[0].startswith("chunk/"))

    async def inspect(self, namespace, bucket):
        await super().inspect(namespace, bucket)
        bucket = await namespace.create_bucket("sparse")
        before, wanted, random = await self._chunk_bytes(), bytearray(_FIRST + 600), self.random
        with contextlib.closing(bucket.new_file("k", Details())) as file:
            await file.truncate(len(wanted))
            for _ in range(12):
                start, length = _FIRST + random.randrange(300), random.choice((3, 80, 300))
                data = bytes([random.randrange(1, 256) if random.random() < 0.6 else 0]) * length
                await (file.write([(start, data)]) if data[0] else file.punch(start, length))
                wanted[start : start + length] = data
                await file.flush()
        used, live = await self._chunk_bytes() - before, len(wanted) - wanted.count(0)
        if await bucket.get("k") != wanted:
            raise Violation("durability", "a sparse file reads wrongly")
        if used > 1.5 * live:
            raise Violation("space", f"{live} live bytes take {used} in each copy")
