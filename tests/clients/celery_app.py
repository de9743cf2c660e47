"""The tasks that test_celery.py sends. `celery_app.py BROKER QUEUE_TYPE` runs a worker for them."""

import sys

from celery import Celery
from kombu import Exchange, Queue

WORKER = "worker@tests"


def make_app(broker, queue_type):
    app = Celery(broker=broker, backend="rpc://", set_as_current=False)
    # With quorum queues, Celery delays a task in the broker, and can only for a topic exchange.
    app.conf.task_queues = [
        Queue("celery", Exchange("tasks", "topic"), "celery", queue_arguments={"x-queue-type": queue_type})
    ]

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="succeed_on_retry", bind=True, shared=False)
    def succeed_on_retry(task, wanted):
        if task.request.retries < wanted:
            raise task.retry(countdown=0)
        return task.request.retries

    return app


if __name__ == "__main__":
    make_app(*sys.argv[1:]).worker_main(["worker", "--hostname", WORKER, "--pool", "solo", "--concurrency", "1"])
