"""Runs the built daemon on loopback for a test, and waits for things without fixed sleeps."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
BINARY = Path(os.environ.get("WEIR_BIN", HERE.parents[1] / "target/debug/weir")).resolve()
LOOPBACK = "127.0.0.1"

# Seconds after which something that should happen counts as not having happened.
PATIENCE = 60

# With these an AWS SDK has no reason to look for credentials or a region anywhere else.
AWS_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

T = TypeVar("T")


def until(probe: Callable[[], T], accept: Callable[[T], object] = bool) -> T:
    """Calls `probe` until `accept` likes what it returns, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not accept(seen := probe()):
        assert time.monotonic() < deadline, f"still {seen!r:.500} after {PATIENCE} s"
        time.sleep(0.02)
    return seen


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def run(*command: str | Path, stdin: str = "") -> str:
    """What a program prints. It must succeed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stderr}"
    return done.stdout


def node(script: str, *arguments: str, stdin: str = "") -> str:
    """What one of the scripts in `node/` prints."""
    return run("node", HERE / "node" / script, *arguments, stdin=stdin)


class Weir:
    """One daemon, whose ports and data outlast its restarts.

    `config` holds top-level keys of the configuration file, such as `topics` and `routes`. Routes send to
    `aws_endpoint`, which is the daemon's own AWS port unless it is given.
    """

    def __init__(self, home: Path, config: Mapping[str, object] | None = None, aws_endpoint: str | None = None):
        self.data_dir = home / "data"
        self.config_file = home / "weir.yaml"
        self.ports = dict(zip(("kafka", "amqp", "aws", "admin"), free_ports(4), strict=True))
        self.kafka = f"{LOOPBACK}:{self.ports['kafka']}"
        self.amqp = f"amqp://guest:guest@{LOOPBACK}:{self.ports['amqp']}/%2f"
        self._aws_endpoint = aws_endpoint or f"http://{LOOPBACK}:{self.ports['aws']}"
        self._log_file = home / "weir.log"
        self._process: subprocess.Popen[bytes] | None = None
        self.configure(config or {})

    def configure(self, config: Mapping[str, object]) -> None:
        """Rewrites the configuration file. JSON is YAML too."""
        listeners = {name: {"bind": f"{LOOPBACK}:{port}"} for name, port in self.ports.items()}
        document = {"data_dir": str(self.data_dir), "listeners": listeners, **config}
        self.config_file.write_text(json.dumps(document, indent=2))

    def start(self) -> None:
        assert self._process is None, "the daemon is already running"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        environment = {**inherited, **AWS_SETTINGS, "AWS_ENDPOINT_URL": self._aws_endpoint}
        with self._log_file.open("ab") as log:
            command = [str(BINARY), "serve", "--config", str(self.config_file)]
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        until(self._is_ready)

    def stop(self) -> None:
        """Asks the daemon to drain, and insists on a clean exit."""
        assert self._process is not None, "the daemon is not running"
        self._process.terminate()
        assert self._process.wait(PATIENCE) == 0, self.log()
        self._process = None

    def kill(self) -> None:
        """Ends the daemon without warning, if it runs."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()

    def reload(self, config: Mapping[str, object]) -> None:
        """Returns at once: wait for the effect with `until`."""
        assert self._process is not None, "the daemon is not running"
        self.configure(config)
        self._process.send_signal(signal.SIGHUP)

    def get(self, path: str) -> tuple[int, str]:
        """The status and body of a request to the admin listener."""
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.ports["admin"], PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name: str, **labels: object) -> float | None:
        """The value of the first series of that name that has these labels."""
        for line in self.get("/metrics")[1].splitlines():
            series, _, value = line.rpartition(" ")
            if series.partition("{")[0] == name and all(f'{key}="{it}"' in series for key, it in labels.items()):
                return float(value)
        return None

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def _is_ready(self) -> bool:
        assert self._process is not None and self._process.poll() is None, f"the daemon exited:\n{self.log()}"
        try:
            return self.get("/readyz")[0] == http.HTTPStatus.OK
        except ConnectionError:
            return False
