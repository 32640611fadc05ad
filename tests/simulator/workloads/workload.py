"""What the simulator asks of a workload."""

import asyncio

WORKLOADS = {}


class Workload:
    """Its state is the checker's notebook, which all clients share and no crash erases."""

    def __init_subclass__(cls, seeds=0):
        """With `seeds`, the number that the quick set runs, it is a workload by its file's name."""
        if seeds:
            cls.seeds = seeds
            WORKLOADS[cls.__module__.rpartition(".")[2]] = cls

    def __init__(self, cluster):
        self.cluster, self.world, self.random = cluster, cluster.world, cluster.world.random
        self.patches = cluster.world.patches
        self.stopping = False
        self.answers = 0

    @staticmethod
    def adapt(plan, random):
        return plan

    async def set_up(self, client):
        """Runs once, before any fault."""

    async def run(self, client):
        """Runs in each client until `stopping`, and from the start after that client has crashed."""
        raise NotImplementedError

    async def check(self, client):
        """Runs once the cluster is clean."""

    def why_unfinished(self):
        """Name background work that must still happen."""

    def check_records(self, records):
        """Look at everything that is stored, by address."""

    async def think(self):
        """Calls come in bursts."""
        if self.random.random() < 0.5:
            await asyncio.sleep(self.random.expovariate(0.5 / self.cluster.plan.think_seconds))
