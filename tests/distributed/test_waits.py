from collections import Counter

from kusari.distributed.waits import Status, Wait, deadlock, gone


def waiting(peer, count=1, sent=0, blocked=True):
    """A rank that has sent `sent` messages, and waits for message `count` of `peer`."""
    return Status(Counter(sent=sent), Wait("", (peer,), "sent", count), 1, blocked)


def test_a_ring_is_found_by_its_members_only():
    statuses = {0: waiting(1), 1: waiting(2), 2: waiting(0), 3: waiting(0)}
    assert [deadlock(rank, statuses) for rank in (0, 2, 3)] == [[0, 1, 2], [2, 0, 1], []]


def test_a_message_on_its_way_is_no_deadlock():
    assert not deadlock(0, {0: waiting(1), 1: waiting(0, sent=1)})
    assert not deadlock(0, {0: waiting(1, sent=1), 1: waiting(0)})


def test_a_rank_with_another_thread_is_not_stuck():
    assert not deadlock(0, {0: waiting(1), 1: waiting(0, blocked=False)})


def test_what_a_rank_sent_before_it_ended_is_still_awaited():
    statuses = {1: Status(Counter(sent=1))}
    assert [gone(Wait("", (1, 2), "sent", count), statuses) for count in (1, 2)] == [[], [1]]
    assert not gone(Wait("", (1, 2), "sent", 2, any_of=True), statuses)
