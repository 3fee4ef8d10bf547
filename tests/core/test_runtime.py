import multiprocessing
import os

import pytest
import threadpoolctl

from qbmlab.core import runtime
from qbmlab.core.lanes import kernel
from qbmlab.core.progress import Progress


@pytest.mark.parametrize("nanoseconds", [1, 1e6, 1e9])
def test_every_block_runs_once_and_failures_surface(nanoseconds):
    seen = []
    runtime.run_blocks(lambda first, last, _: seen.extend(range(first, last)), 37, nanoseconds, Progress(""))
    assert sorted(seen) == list(range(37))
    with pytest.raises(ZeroDivisionError):
        runtime.run_blocks(lambda *_: 1 / 0, 37, nanoseconds, Progress(""))


def test_kernels_run_where_no_cache_can_be_written():
    namespace = {}
    exec("def twice(x): return 2 * x", namespace)  # Numba finds no place to cache this either
    assert kernel(namespace["twice"])(4) == 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    def count_blocks():
        with runtime.threads(2), Progress("") as progress:
            runtime.run_blocks(lambda first, last, signal: signal.put(runtime.DONE, last - first), 6, 1e6, progress)
        assert progress.done == 6

    count_blocks()
    child = multiprocessing.get_context("fork").Process(target=count_blocks, daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0


def test_libraries_get_their_threads_back_when_the_last_block_ends():
    def counts():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2):
        before = counts()  # some builds have only ever one
        with runtime.serial_libraries:
            with runtime.serial_libraries:
                pass
            assert counts() == {1}
        assert counts() == before != {1}
