"""Ways to break quotas, retention and lifecycle rules."""

from crushstore.namespace.calls.usage import BeginCount
from crushstore.namespace.model import lifecycle
from osd.methods.shard import rules
from osd.methods.shard.chores import lifecycle as sweeping
from tests.simulator.mutations import mutations
from tests.simulator.namespace_mutations import plan

QUOTAS, on_quotas = mutations("quotas")
EXPIRY, on_expiry = mutations("expiry")
_PLAN = plan(faults=("reset",), storm_seconds=4)


@on_quotas("usage", **_PLAN)
def a_count_overlooks_what_a_shard_holds(patch):
    @patch.method(BeginCount)
    def _(begin, stored, call):
        counted = begin(stored, call)
        return counted and (counted[0], counted[1] * call.leads)


@on_expiry("durability", **_PLAN)
def a_delete_ignores_retention(patch):
    patch.set(rules, "check_removable", lambda slot, head, bypass_governance: None)


@on_expiry("durability", **_PLAN)
def a_rule_ignores_retention_and_holds(patch):
    patch.set(sweeping, "_is_version_due", lambda slot, head: slot.key.startswith(b"old/"))


@on_expiry("durability", **_PLAN)
def a_rule_ignores_its_prefix(patch):
    patch.set(lifecycle, "covering", lambda settings, key, head: iter(settings.lifecycle))


@on_expiry("leak", **_PLAN)
def old_versions_never_expire(patch):
    patch.set(sweeping, "_is_version_due", lambda slot, head: False)


MUTATIONS = QUOTAS + EXPIRY
