"""Ways to make edited files take more than their bound."""

from crushstore.namespace.editing.compaction import Compactor
from tests.simulator.mutations import mutations
from tests.simulator.namespace_mutations import plan

MUTATIONS, on_space = mutations("space")


@on_space("space", **plan())
def dead_bytes_are_never_rewritten(patch):
    async def nothing(compactor):
        return []

    patch.set(Compactor, "_wasted", nothing)


@on_space("space", **plan())
def compaction_fills_holes(patch):
    @patch.around(Compactor, "_rewrite")
    async def _(rewrite, compactor, spans, lock_session):
        await rewrite(compactor, [(0, spans[-1][1])], lock_session)
