import os
import subprocess
import sys

import pytest

from feat2vec.model import threads


class Machine:
    """Eight cores, on which other processes keep `load` of them busy."""

    def __init__(self, monkeypatch, quota):
        self.now, self.others, self.counts = 0.0, 0.0, []
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        monkeypatch.setattr(threads, "_allowed_cores", lambda: set(range(8)))
        monkeypatch.setattr(threads, "_CONTAINER_QUOTA", quota)
        monkeypatch.setattr(threads, "MIN_INTERVAL", -float("inf"))
        monkeypatch.setattr(threads._Load, "now", lambda: threads._Load(self.now, self.others))

    def threads_after(self, load):
        self.now, self.others = self.now + 1, self.others + load
        threads.adjust_threads()
        return self.counts[-1]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return Machine(monkeypatch, tmp_path / "cpu.max")


def test_threads_follow_the_free_cores_and_are_restored(machine):
    with threads.using_free_cores(8, machine.counts.append):
        loads = (0, 0.1, 0.67, 3, 8, 0, 5)
        assert [machine.threads_after(load) for load in loads] == [8, 8, 7, 5, 1, 8, 3]
    assert machine.threads_after(8) == 8


@pytest.mark.parametrize(
    ("quota", "most", "expected"), [("max 100000", 8, 8), ("250000 100000", 8, 3), ("max 1", 2, 2)]
)
def test_neither_a_containers_quota_nor_the_callers_count_is_exceeded(
    machine, tmp_path, quota, most, expected
):
    (tmp_path / "cpu.max").write_text(quota)
    with threads.using_free_cores(most, machine.counts.append):
        assert machine.threads_after(0) == expected


def test_an_explicit_thread_count_is_left_alone(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    with threads.using_free_cores(5, machine.counts.append):
        threads.adjust_threads()
    assert (set(machine.counts), threads.cores()) == ({5}, 5)


def test_the_load_counts_the_cpu_time_of_another_process():
    before, own = threads._Load.now(), os.times()
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    subprocess.run([sys.executable, "-c", spin], check=True)
    used = sum(os.times()[2:4]) - sum(own[2:4])
    assert threads._Load.now().others_seconds - before.others_seconds > used / 2 > 0.1
