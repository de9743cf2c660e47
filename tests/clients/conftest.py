import pytest

from amqp_client import confirming
from rig import Weir


@pytest.fixture
def start_weir(tmp_path_factory):
    """Starts daemons, taking the arguments of `Weir` after its first. A failed test shows their logs."""
    started = []

    def start(config=None, aws_endpoint=None):
        daemon = Weir(tmp_path_factory.mktemp("weir"), config, aws_endpoint)
        started.append(daemon)
        daemon.start()
        return daemon

    yield start
    for daemon in started:
        daemon.kill()
        print(daemon.log())
    assert not any("panicked at" in daemon.log() for daemon in started)


@pytest.fixture
def weir(start_weir):
    """A daemon on its default settings, for this test alone."""
    return start_weir()


@pytest.fixture
def channel(weir):
    """A pika channel with publisher confirms."""
    return confirming(weir)


@pytest.fixture(params=[Weir.restart, Weir.crash_and_restart], ids=["stopped", "killed"])
def interrupt(request):
    return request.param
