import threading
from types import SimpleNamespace

from tests.servers import wait_for
from votary.isolation.pool import while_stalled
from votary.scoring.work_queue import WorkQueue
from votary.settings import Settings


def test_a_stalled_thread_is_replaced_only_until_it_comes_back():
    release, threads = threading.Event(), []

    def work(jobs):
        threads.append(threading.current_thread())
        if jobs[0].stalls:
            with while_stalled.get()():
                release.wait(120)

    queue = WorkQueue(work, 1, Settings())

    def run(stalls):
        before = len(threads)
        queue.put(SimpleNamespace(ended=False, rows=None, stalls=stalls))
        wait_for(lambda: len(threads) > before)

    for stalls in (True, True, False):
        run(stalls)
    assert len(set(threads)) == 3
    release.set()
    for stalled in threads[:2]:
        stalled.join()
    run(False)
    assert queue._unstarted_threads == 0
