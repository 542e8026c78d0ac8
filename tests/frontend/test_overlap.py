import threading
import time

import pytest

from loopclosure.frontend.overlap import overlapped


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_outcomes_and_turns_keep_the_order(threads):
    turns, workers = [], set()

    def work(item, turn):
        workers.add(threading.get_ident())
        time.sleep(0.0005 * (item * 7 % 3))
        if item % 4:
            with turn:
                turns.append(item)
        return -item

    assert list(overlapped(iter(range(60)), work, threads)) == [-item for item in range(60)]
    assert turns == [item for item in range(60) if item % 4] and min(threads, 2) <= len(workers) <= threads


@pytest.mark.parametrize("failing", ["reading", "work"])
def test_an_error_comes_after_the_outcomes_before_it(failing):
    def checked(item, step):
        if item == 9 and step == failing:
            raise OSError(step)
        return item

    outcomes = []
    with pytest.raises(OSError, match=failing):
        outcomes.extend(overlapped((checked(i, "reading") for i in range(99)), lambda i, _: checked(i, "work"), 3))
    assert outcomes == list(range(9))


def test_it_reads_only_a_little_ahead_and_leaves_no_thread():
    items, before = iter(range(1000)), threading.active_count()
    outcomes = overlapped(items, lambda item, _: item, 3)
    assert next(outcomes) == 0
    time.sleep(0.02)
    outcomes.close()
    assert next(items) <= 13 and threading.active_count() == before
