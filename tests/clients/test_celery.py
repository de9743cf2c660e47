"""A Celery worker, in a process of its own, on a classic queue and on a quorum queue."""

import contextlib
import subprocess
import sys

import pytest

from celery_app import WORKER, make_app
from rig import HERE, PATIENCE, Weir, until

# Celery's default, for a worker that runs one task at a time.
PREFETCH = 4


@pytest.fixture(scope="module", params=["classic", "quorum"])
def queue_type(request):
    return request.param


@pytest.fixture(scope="module")
def app(queue_type, tmp_path_factory):
    weir = Weir(tmp_path_factory.mktemp("weir"))
    with contextlib.ExitStack() as running:
        running.callback(weir.kill)
        weir.start()
        worker = running.enter_context(
            subprocess.Popen([sys.executable, HERE / "celery_app.py", weir.amqp, queue_type])
        )
        running.callback(worker.kill)
        app = running.enter_context(make_app(weir.amqp, queue_type))
        # The worker declares the exchanges that delay tasks before it takes any.
        app.tasks["add"].delay(0, 0).get(PATIENCE)
        yield app


def test_results_come_back(app):
    results = [app.tasks["add"].delay(number, 1) for number in range(20)]
    assert [it.get(PATIENCE) for it in results] == list(range(1, 21))


def test_a_task_is_retried(app):
    assert app.tasks["succeed_on_retry"].delay(2).get(PATIENCE) == 2


def test_more_delayed_tasks_than_the_prefetch_count_all_run(app):
    results = [app.tasks["add"].apply_async((number, 1), countdown=1) for number in range(3 * PREFETCH)]
    assert [it.get(PATIENCE) for it in results] == list(range(1, 3 * PREFETCH + 1))


def test_distant_tasks_block_no_other(app, queue_type):
    # Those of a quorum queue wait in the broker. The others wait in the worker, within its prefetch, as with RabbitMQ.
    count = {"quorum": 3 * PREFETCH, "classic": PREFETCH - 1}[queue_type]
    distant = [app.tasks["add"].apply_async((0, 0), countdown=3600) for _ in range(count)]
    assert app.tasks["add"].delay(1, 2).get(PATIENCE) == 3
    assert not any(it.ready() for it in distant)


def test_the_worker_answers_control_commands(app):
    assert until(lambda: app.control.ping([WORKER])) == [{WORKER: {"ok": "pong"}}]
    queues = app.control.inspect([WORKER], timeout=PATIENCE).active_queues()
    assert [it["name"] for it in queues[WORKER]] == ["celery"]
