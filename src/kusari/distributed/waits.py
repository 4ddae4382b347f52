"""What a rank waits for, and when that is certain never to come.

Every rank counts what it has done (messages sent and taken, collectives entered) in a ledger.
A wait is a demand on other ranks' ledgers, so judging it takes no guess about timing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass


class CommunicationError(RuntimeError):
    """Ranks disagree on what to exchange, or one waits for something that does not come."""


def listed(ranks: Iterable[int]) -> str:
    """Name ranks in a sentence.

    >>> listed([1]), listed([0, 2])
    ('rank 1', 'ranks 0, 2')
    """
    names = [str(rank) for rank in ranks]
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"rank{'s' * (len(names) > 1)} {', '.join(names[:8])}{more}"


@dataclass(frozen=True)
class Wait:
    """Over once the ledger of each of `ranks` (those of the world) has `count` under `key`.

    Attributes:
        what: Completes "rank 0 waits for rank 1 ...".
        any_of: One of `ranks` is enough.
        optional: The rank can go on without, as it can after a send.
    """

    what: str
    ranks: tuple[int, ...]
    key: Hashable = None
    count: int = 0
    any_of: bool = False
    optional: bool = False

    def is_owed_by(self, rank: int, ledger: Counter[Hashable]) -> bool:
        return ledger[self.key] < self.count and rank in self.ranks


@dataclass(frozen=True)
class Status:
    """What a rank tells the others when it has waited for a while, or has ended.

    Attributes:
        number: Tells this rank's waits apart.
        blocked: The rank can do nothing until the wait is over; no other thread communicates.
    """

    ledger: Counter[Hashable]
    wait: Wait | None = None
    number: int = 0
    blocked: bool = False

    @property
    def ended(self) -> bool:
        return self.wait is None


def owing(wait: Wait, statuses: Mapping[int, Status]) -> list[int]:
    """List the ranks that are not known to have done their part."""
    return [r for r in wait.ranks if r not in statuses or wait.is_owed_by(r, statuses[r].ledger)]


def gone(wait: Wait, statuses: Mapping[int, Status]) -> list[int]:
    """List the ranks whose end makes `wait` hopeless."""
    ended = [r for r in owing(wait, statuses) if r in statuses and statuses[r].ended]
    return [] if wait.any_of and len(ended) < len(wait.ranks) else ended


def deadlock(me: int, statuses: Mapping[int, Status]) -> list[int]:
    """Return a ring of ranks from `me` on, each waiting for the next; empty if there is none.

    Only the status of `me` must be fresh. A rank that waits for what `me` has not done is still
    where it said it was, so its ledger is current too, and so on backwards around the ring.
    """
    awaited = {me: me}  # for each rank that is stuck behind `me`, whom it waits for
    pending = [me] if statuses[me].blocked else []
    for debtor in pending:
        for rank, status in statuses.items():
            if status.blocked and status.wait:
                if not status.wait.is_owed_by(debtor, statuses[debtor].ledger):
                    continue
                if rank == me:
                    ring = [me]
                    while debtor != me:
                        ring.append(debtor)
                        debtor = awaited[debtor]
                    return ring
                if rank not in awaited:
                    awaited[rank] = debtor
                    pending.append(rank)
    return []


def account(ranks: Iterable[int], statuses: Mapping[int, Status]) -> str:
    """Say what each of `ranks` is doing, as far as is known."""
    groups: dict[str, list[int]] = {}
    for rank in ranks:
        status = statuses.get(rank)
        if status is None:
            doing = "busy or stuck outside Kusari's communication"
        elif status.wait is None:
            doing = "ended"
        else:
            whom = owing(status.wait, statuses) or status.wait.ranks
            doing = f"waiting for {listed(whom)} {status.wait.what}"
        groups.setdefault(doing, []).append(rank)
    return "".join(f"\n  {listed(group)}: {doing}" for doing, group in groups.items())
