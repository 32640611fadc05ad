"""A primary's conversations with other copies, written as generators.

A job yields questions and is resumed with their answers, or yields seconds and is resumed after them. Between two
yields nothing else happens on the OSD.
"""

import itertools
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from crushstore.wire.messages import Answer, Question
from crushstore.wire.replication import QuestionBody
from osd.replication.context import Context

if TYPE_CHECKING:
    from osd.replication.leader import Leader, Link

type Job[Result] = Generator[list[tuple[Link, QuestionBody]] | float, Any, Result]


class LinkLostError(Exception):
    """Raised inside a job when a question will not be answered."""


def ask(link: Link, body: QuestionBody) -> Job[Any]:
    (answer,) = yield [(link, body)]
    return answer


def give_way(context: Context, began: float, copied: int = 0) -> Job[None]:
    """End a step of background work, which copied that many records."""
    tuning = context.tuning
    rest = (context.monotonic() - began) * tuning.rest_factor + copied * tuning.record_rest_seconds
    yield rest if context.clients_busy else 0.0


@dataclass(eq=False)
class _Waiting:
    leader: Leader
    job: Job[None]
    answers: dict[int, Any] = field(default_factory=dict)  # By ticket, in the order asked.


class Jobs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tickets = itertools.count()
        self._waiting: dict[int, tuple[int, _Waiting]] = {}

    def resume(self, leader: Leader, job: Job[None], answers: list[Any] | None = None, lost: bool = False) -> None:
        """Start or continue a job. It ends with its leader's term."""
        if leader.ended:
            job.close()
            return
        context = self._context
        try:
            step = job.throw(LinkLostError()) if lost else job.send(answers)
        except StopIteration:
            return
        if not isinstance(step, list):
            context.later(step, lambda: self.resume(leader, job))
        elif not step:
            self.resume(leader, job, [])
        else:
            waiting = _Waiting(leader, job)
            for link, body in step:
                ticket = next(self._tickets)
                waiting.answers[ticket] = None
                self._waiting[ticket] = link.osd, waiting
                context.to_peer(link.osd, Question(ticket, context.epoch, leader.pg, link.id, body))
                context.flush_peer(link.osd)  # Encodes it now, before the history that it may refer to grows.

    def answered(self, answer: Answer) -> None:
        if (found := self._waiting.pop(answer.ticket, None)) is None:
            return
        waiting = found[1]
        if answer.body is None:
            for ticket in waiting.answers:
                self._waiting.pop(ticket, None)
            self.resume(waiting.leader, waiting.job, lost=True)
            return
        waiting.answers[answer.ticket] = answer.body
        if None not in waiting.answers.values():
            self.resume(waiting.leader, waiting.job, list(waiting.answers.values()))

    def peer_lost(self, osd: int) -> None:
        for ticket in [ticket for ticket, (asked, _) in self._waiting.items() if asked == osd]:
            self.answered(Answer(ticket, None))
