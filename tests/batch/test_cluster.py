"""A batch on a real Dask scheduler and real workers, all on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import pytest
import trustme

from latchwork.export.validating import validate
from tests.support.command import PATIENCE, Gate, Project, is_alive
from tests.support.projects import FIX, MENDED, RED, UNITTEST, shell, write
from tests.support.server import calls, finish, held, silent

pytestmark = pytest.mark.tools

DASK = str(Path(sys.executable).with_name("dask"))
# Only the reply costs money: a tenth of a cent a token.
PRICES = ("--set", "model.price.input=0", "--set", "model.price.output=1000")
CHECK = ("--verify", UNITTEST)

# This runs the command, and writes each address that it looks up, binds or connects to in a file.
AUDITED = """
import os, sys

def record(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        os.write(log, f"{event} {arguments[1][0]}:{arguments[1][1]}\\n".encode())
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        os.write(log, f"lookup {arguments[0]}\\n".encode())
    else:
        return
    if os.environ.get("NO_NETWORK"):
        raise OSError("this test allows no network")

log = os.open(sys.argv.pop(1), os.O_WRONLY | os.O_CREAT)
sys.addaudithook(record)
from latchwork.__main__ import main
sys.exit(main())
"""


def wait_until(condition):
    """Wait for something in a process that is not ours, which therefore cannot be waited for."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Node:
    """A scheduler or a worker, with a home, a state and a temporary folder of its own."""

    def __init__(self, folder, arguments, env):
        folder.mkdir()
        self.folder, self.machine = folder, Project(folder)
        del self.machine.env["AGENT_MODEL"]  # The batch brings its settings.
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [DASK, *arguments, "--no-dashboard"],
                cwd=self.machine.root,
                env={**self.machine.env, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_for(self, text):
        wait_until(lambda: text in self.log() or self.process.poll() is not None)
        assert text in self.log()

    def log(self):
        return self._log.read_text()

    def clones(self):
        return list(self.folder.glob("tmp/**/_clones"))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster(ExitStack):
    def __init__(self, folder, *, workers=2, scheme="tcp", env=None):
        super().__init__()
        self.port = free_port()
        self.address = f"{scheme}://127.0.0.1:{self.port}"
        self.workers = []
        self._folder, self._env = folder, env or {}
        listen = ("--host", "127.0.0.1", "--port", str(self.port), "--protocol", scheme)
        self.scheduler = self._start("scheduler", ["scheduler", *listen], "127.0.0.1", {})
        for _ in range(workers):
            self.add_worker()

    def add_worker(self, **env):
        number = len(self.workers) + 2
        host = f"127.0.0.{number}" if sys.platform == "linux" else "127.0.0.1"
        # Without a nanny, the process that a test kills is the worker itself, and it stays dead.
        arguments = ["worker", self.address, "--host", host, "--nthreads", "1", "--no-nanny"]
        env = {"AGENT_API_KEY": f"key-of-worker-{number}", **env}
        self.workers.append(self._start(f"worker-{number}", arguments, host, env))

    def living(self):
        return [worker for worker in self.workers if worker.process.poll() is None]

    def ready(self):
        for worker in self.living():
            worker.wait_for("Registered to")
        return self

    def worker_of(self, request):
        return self.workers[int(request.headers["authorization"].rpartition("-")[2]) - 2]

    def _start(self, name, arguments, host, env):
        node = Node(self._folder / name, [*arguments, "--dashboard-address", f"{host}:0"], self._env | env)
        self.callback(node.kill)
        return node


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    while len(shared_cluster.living()) < 2:
        shared_cluster.add_worker()
    return shared_cluster.ready()


class Fleet(Project):
    """The coordinator's machine. Each target is a clone of one repository, and its prompt has its name."""

    def __init__(self, folder):
        super().__init__(folder)
        self.write(RED).commit()
        self.out = self.outside / "out"

    def batch(self, address, names, *flags, script=(), repo=None, **how):
        targets = self.outside / "targets"
        lines = [
            {"repo": repo or self.root.as_uri(), "name": name, "prompt": f"Fix <{name}>."} for name in names
        ]
        targets.write_text("\n".join(map(json.dumps, lines)))
        arguments = ("batch", targets, "--out", self.out, "--scheduler", address, *flags)
        return self.start(*arguments, script=script, cwd=self.outside, **how)

    def run_batch(self, *arguments, **how):
        with self.batch(*arguments, **how) as running:
            return running.wait()

    def audited(self):
        return [sys.executable, "-c", AUDITED, str(self.outside / "sockets")]

    def sockets(self):
        return set((self.outside / "sockets").read_text().splitlines())

    def rows(self):
        rows = map(json.loads, (self.out / "results.jsonl").read_text().splitlines())
        return {row["name"]: row for row in rows}

    def ledger(self, kind):
        records = map(json.loads, (self.out / "_batch/ledger.jsonl").read_text().splitlines())
        return [record for record in records if record["type"] == kind]

    def fetch(self, name, branch):
        self.git("fetch", "-q", str(self.out / name / "commits.bundle"), branch)
        return self.git("rev-parse", "FETCH_HEAD").strip()


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


def ended(ran, exit_code, **counts):
    """Assert how the batch ended, and that Dask printed nothing."""
    word, *fields = ran.stderr.splitlines()[-1].split(" ")
    line = dict(field.split("=") for field in fields)
    assert (ran.exit_code, word, line["exit"]) == (exit_code, "AGENT_BATCH", str(exit_code)), ran.stderr
    assert {name: int(line[name]) for name in counts} == counts, ran.stderr
    assert "Traceback" not in ran.stderr and " - distributed." not in ran.stderr
    return ran


def name_of(request):
    return next(text.partition("Fix <")[2] for text in request.user_texts if "Fix <" in text).partition(">")[
        0
    ]


def descendants(pid):
    listing = subprocess.run(["ps", "-axo", "pid=,ppid="], capture_output=True, text=True).stdout
    parents = dict(map(int, line.split()) for line in listing.splitlines())
    found = [pid]
    for each in found:
        found += [child for child, parent in parents.items() if parent == each]
    return found[1:]


def long_command(fleet):
    """Return a command that runs until it is ended, and a gate that opens once it runs."""
    gate = Gate(fleet.outside)
    return shell(f"echo $$ > {gate.path}; exec sleep 600"), gate


def processes_of(cluster, gate):
    """Wait for the long command. Return its worker, and all that the worker has started."""
    command = int(gate.wait())
    [worker] = [worker for worker in cluster.living() if command in descendants(worker.process.pid)]
    return worker, descendants(worker.process.pid)


@contextmanager
def recording_proxy(port):
    """Yield a port that leads to `port`, and the bytes that have passed in each direction of a connection."""
    streams = []

    def copy(source, target):
        streams.append(seen := bytearray())
        with suppress(OSError):
            while data := source.recv(65536):
                seen += data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                near = sockets.enter_context(listener.accept()[0])
                far = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with ExitStack() as sockets:
        listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], streams


def test_a_batch_returns_exports_and_commits_and_keeps_keys_off_the_scheduler(cluster, fleet):
    from distributed import Client

    both_work = threading.Barrier(2, timeout=PATIENCE)

    def script(request):
        if request.results:
            return finish()
        both_work.wait()
        return FIX

    config = fleet.outside / "config.toml"
    config.write_text('[model]\nname = "openai-compatible/from-the-config"\n')
    env = {"AGENT_API_KEY": "key-of-coordinator", "OPENAI_API_KEY": "key-of-openai", "AGENT_MODEL": None}
    with recording_proxy(cluster.port) as (port, streams):
        flags = (*CHECK, "--branch", "fix", "--config", config)
        ran = fleet.run_batch(
            f"127.0.0.1:{port}", "ab", *flags, script=script, env=env, program=fleet.audited()
        )
    ended(ran, 0, completed=2)

    for name, row in fleet.rows().items():
        assert validate(fleet.out / name).manifest.changed_files == ["calc.py"]
        assert fleet.fetch(name, "fix") == row["commit"]
        assert fleet.git("show", "FETCH_HEAD:calc.py") == MENDED
    assert {request.body["model"] for request in ran.requests} == {"from-the-config"}
    assert {cluster.worker_of(request) for request in ran.requests} == set(cluster.living())
    assert any(b"Fix <a>." in stream for stream in streams)
    assert not any(b"key-of-" in stream for stream in streams)
    assert not any(b"key-of-" in path.read_bytes() for path in fleet.out.glob("*/*"))
    assert fleet.sockets() - {"lookup 127.0.0.1"} == {f"socket.connect 127.0.0.1:{port}"}

    assert [worker.clones() for worker in cluster.living()] == [[], []]
    assert "Traceback" not in cluster.scheduler.log()
    with Client(cluster.address, set_as_default=False) as client:
        assert (
            client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.extensions["queues"].queues) == {}
        )


def test_targets_that_wait_for_a_worker_keep_their_order_and_their_time(cluster, fleet):
    others_ended = threading.Event()

    def script(request):
        if name_of(request) == "e":
            others_ended.set()
        return held(finish(), others_ended) if name_of(request) == "a" else finish()

    # One worker stays busy with the first target, so the other takes the rest.
    ran = fleet.run_batch(cluster.address, "abcde", "--no-verify", "--jobs", "5", script=script)
    ended(ran, 0, completed=5)
    assert [name for name in map(name_of, ran.requests) if name != "a"] == list("bcde")
    assert fleet.rows()["e"]["duration_s"] < ran.requests[-1].arrived - ran.requests[0].arrived


def test_the_cap_holds_across_workers(cluster, fleet):
    def script(request):
        # Each reply uses all that it may, up to 1,000 tokens.
        return calls(write(f"{len(request.results)}.txt"), usage=(1, min(request.max_output_tokens, 1000)))

    ran = fleet.run_batch(cluster.address, "ab", "--no-verify", *PRICES, "--max-cost", "4.5", script=script)
    ended(ran, 35, completed=0, pending=2)
    billed = sum(min(request.max_output_tokens, 1000) for request in ran.requests) / Decimal(1000)
    assert 4 <= billed <= Decimal("4.5")
    assert sum(Decimal(record["charged"]) for record in fleet.ledger("settle")) == billed
    assert {row["code"] for row in fleet.rows().values()} == {"AGENT_E_SPEND_CAP"}


def test_a_cancelled_batch_resumes_from_its_exports(cluster, fleet):
    command, gate = long_command(fleet)
    flags = (*CHECK, "--branch", "fix", "--sandbox", "off")
    with fleet.batch(cluster.address, "a", *flags, script=[FIX, command]) as running:
        worker, processes = processes_of(cluster, gate)
        running.process.send_signal(signal.SIGTERM)
        ended(running.wait(), 143, pending=1)
    wait_until(lambda: not any(map(is_alive, processes)))
    assert worker.clones() == []
    session = validate(fleet.out / "a").manifest.session

    script = [shell("cat calc.py"), write("notes.txt"), finish()]
    ran = ended(fleet.run_batch(cluster.address, "a", *flags, script=script), 0, completed=1)
    assert "a + b" in ran.requests[1].results[-1]
    assert len(ran.requests[0].results) == 2
    assert validate(fleet.out / "a").manifest.session == session
    assert fleet.fetch("a", "fix") == fleet.rows()["a"]["commit"]
    assert fleet.git("diff", "--name-only", "HEAD", "FETCH_HEAD").split() == ["calc.py", "notes.txt"]

    # A batch that is killed between an export and its row finds the target done, and keeps its commit.
    (fleet.out / "results.jsonl").write_text("")
    ended(fleet.run_batch(cluster.address, "a", *flags), 0, completed=1)
    assert fleet.fetch("a", "fix") == fleet.rows()["a"]["commit"]


def test_a_killed_coordinator_leaves_no_process(cluster, fleet):
    command, gate = long_command(fleet)
    with fleet.batch(cluster.address, "a", *CHECK, "--sandbox", "off", script=[command]) as running:
        worker, processes = processes_of(cluster, gate)
        running.process.kill()
        wait_until(lambda: not any(map(is_alive, processes)) and not worker.clones())


def test_a_killed_worker_leaves_no_process_and_its_lease_counts_as_spent(cluster, fleet):
    gate = Gate(fleet.outside)
    background = shell(f"echo $$ > {gate.path}; exec sleep 600", background=True)
    script = [background, silent(), FIX, finish()]
    flags = (*CHECK, *PRICES, "--max-cost", "1000", "--sandbox", "off")
    with fleet.batch(cluster.address, "a", *flags, script=script) as running:
        worker, processes = processes_of(cluster, gate)
        running.server.wait_for_requests(2)
        worker.kill()
        ran = ended(running.wait(), 0, completed=1)
        wait_until(lambda: not any(map(is_alive, processes)))
    assert cluster.worker_of(ran.requests[-1]) is not worker
    lease, settled = fleet.ledger("lease")[1], fleet.ledger("settle")[1]
    assert (settled["id"], settled["charged"]) == (lease["id"], lease["amount"])
    assert Decimal(lease["amount"]) > 1
    validate(fleet.out / "a")


def test_a_killed_workers_lease_does_not_block_the_target_that_waits_for_its_money(cluster, fleet):
    # The first lease leaves too little for another. The other target waits, and occupies the last worker.
    flags = ("--no-verify", *PRICES, "--max-cost", "2")
    with fleet.batch(cluster.address, "ab", *flags, script=[silent()]) as running:
        running.server.wait_for_requests(1)
        wait_until(lambda: all(worker.clones() for worker in cluster.living()))
        cluster.worker_of(running.server.requests[0]).kill()
        ran = ended(running.wait(), 35, pending=2)
    assert len(ran.requests) == 1
    assert [Decimal(record["charged"]) for record in fleet.ledger("settle")] == [Decimal("1.5")]


@pytest.fixture
def certificates(tmp_path):
    """Return a function that makes an authority, and gives the variables for a certificate of its signing."""

    def make(name):
        authority, ca_file, both = trustme.CA(), tmp_path / f"{name}-ca.pem", tmp_path / f"{name}.pem"
        authority.cert_pem.write_to_path(ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
        return {
            "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(ca_file),
            **{
                f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT": str(both)
                for role in ("SCHEDULER", "WORKER", "CLIENT")
            },
        }

    return make


def test_a_cluster_with_tls_runs_a_batch_until_its_scheduler_dies(fleet, tmp_path, certificates):
    tls, (command, gate) = certificates("ours"), long_command(fleet)
    with Cluster(tmp_path, workers=1, scheme="tls", env=tls) as cluster:
        cluster.ready()
        refused = ended(fleet.run_batch(cluster.address, "ab", env=certificates("other")), 10, pending=2)
        assert "docs/cluster.md" in refused.stderr

        flags = ("--no-verify", "--sandbox", "off")
        with fleet.batch(cluster.address, "ab", *flags, script=[finish(), command], env=tls) as running:
            _, processes = processes_of(cluster, gate)
            cluster.scheduler.kill()
            ran = ended(running.wait(), 35, completed=1, pending=1)
        assert "the connection to the scheduler was lost" in ran.stderr
        wait_until(lambda: not any(map(is_alive, processes)))
    validate(fleet.out / "a")


def test_a_batch_ends_on_a_cluster_that_cannot_run_it(fleet, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/latchwork.py").write_text("raise ImportError('it is not installed')")
    with Cluster(tmp_path, workers=1, env={"PYTHONPATH": str(tmp_path / "broken")}) as cluster:
        ran = ended(fleet.run_batch(cluster.ready().address, "a"), 35, pending=1)
        assert "it is not installed" in ran.stderr and "docs/cluster.md" in ran.stderr
        [worker] = cluster.living()

        worker.kill()
        with fleet.batch(cluster.address, "a") as running:
            wait_until(lambda: cluster.scheduler.log().count("Receive client connection") == 2)
            running.process.send_signal(signal.SIGINT)
            ended(running.wait(), 130, pending=1)

        env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}
        with fleet.batch(cluster.address, "a", env=env) as running:
            wait_until(lambda: cluster.scheduler.log().count("Receive client connection") == 3)
            os.kill(cluster.scheduler.process.pid, signal.SIGSTOP)
            ended(running.wait(), 35, pending=1)


def test_an_absent_scheduler_is_an_error(fleet):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        ran = fleet.run_batch(address, "a", env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.5s"})
    assert f"cannot connect to a scheduler at {address}" in ended(ran, 10, pending=1).stderr


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("tcp://192.0.2.1:8786", "must be reached as tls://"),
        ("scheduler.invalid:8786", "must be reached as tls://"),
        ("inproc://127.0.0.1:8786", "--scheduler takes"),
    ],
)
def test_an_unsafe_address_is_refused_before_any_use_of_the_network(fleet, address, problem):
    ran = fleet.run_batch(address, "a", program=fleet.audited(), env={"NO_NETWORK": "1"})
    assert problem in ended(ran, 2).stderr
    assert fleet.sockets() == set()


@pytest.mark.parametrize(
    ("repo", "flags"),
    [
        ("http://me:hunter2@127.0.0.1:1/a.git", ()),
        (None, ("--base-url", "http://me:hunter2@127.0.0.1:1/v1")),
        (None, ("--config", "config.toml")),
    ],
)
def test_a_secret_that_would_pass_through_the_scheduler_is_refused(cluster, fleet, repo, flags):
    (fleet.outside / "config.toml").write_text('[model]\napi_key = "hunter2"\n')
    ran = ended(fleet.run_batch(cluster.address, "a", *flags, repo=repo), 2)
    assert "must not pass through the scheduler" in ran.stderr and "hunter2" not in ran.stderr
