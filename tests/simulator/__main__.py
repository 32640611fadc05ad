"""Run seeds: `python -m tests.simulator --seeds 0:1000`, or replay one: `--seeds 17 --trace`."""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.simulator.scheduler import Violation
from tests.simulator.simulation import WORKLOADS, simulate

_MIX = [name for other in sorted(WORKLOADS.keys() - {"records"}) for name in ("records", other)]


def _seeds(text):
    first, _, past = text.partition(":")
    return range(int(first), int(past) if past else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("--seeds", type=_seeds, required=True, help="one seed, or A:B for those from A and below B")
    parser.add_argument("--workload", choices=WORKLOADS, help="by default, the seed chooses")
    parser.add_argument("--trace", action="store_true", help="print each fault, map and call")
    parser.add_argument("--messages", action="store_true", help="print each message too")
    parser.add_argument("--digests", action="store_true", help="print a digest of each run's traffic")
    arguments = parser.parse_args()
    trace = print if arguments.trace or arguments.messages else None
    failed, outcomes, passed, began = [], [], Counter(), time.process_time()
    try:
        for seed in arguments.seeds:
            workload = arguments.workload or _MIX[seed % len(_MIX)]
            try:
                outcomes.append(simulate(seed, workload, trace=trace, messages=arguments.messages))
            except Violation as violation:
                failed.append(seed)
                if len(arguments.seeds) == 1:
                    traceback.print_exc(file=sys.stdout)
                print(f"seed {seed} of {workload} failed: {str(violation).splitlines()[0]:.300}", flush=True)
            else:
                passed[workload] += 1
                if arguments.digests:
                    print(f"seed {seed}: {outcomes[-1].digest}", flush=True)
    except KeyboardInterrupt:
        print(f"interrupted at seed {seed}")
    print(
        f"{len(outcomes)} passed {dict(passed)}, {len(failed)} failed {failed}. "
        f"{sum(len(outcome.faults) for outcome in outcomes)} faults, {sum(o.epochs for o in outcomes)} epochs, "
        f"{sum(o.answers for o in outcomes)} answers and {sum(o.events for o in outcomes)} events "
        f"in {sum(o.seconds for o in outcomes):.0f} simulated seconds and {time.process_time() - began:.1f} of CPU"
    )
    return 1 if failed or len(outcomes) < len(arguments.seeds) else 0


if __name__ == "__main__":
    sys.exit(main())
