import json
import signal
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.command import Gate, is_alive
from tests.support.projects import shell
from tests.support.server import calls, finish, http_error, say
from tests.support.terminal import at_terminal

CHECK = ("--verify", "grep -q done state")
WORK = shell("echo done > state")
PRICED = (
    "--set",
    "model.price.input=0",
    "--set",
    "model.price.output=1000",
    "--set",
    "model.max_output_tokens=100",
)


def fleet(project, *names):
    project.write({f"{name}/state": "todo\n" for name in names} | {"list": "\n".join(names)})


def batch(project, script, *flags, prompt="Do it.", **how):
    return project.agent("batch", "list", prompt, "--out", "out", *CHECK, *flags, script=script, **how)


def rows(project):
    return {row["name"]: row for row in map(json.loads, project.read("out/results.jsonl").splitlines())}


def last_line(ran):
    word, *fields = ran.stderr.splitlines()[-1].split(" ")
    assert word == "AGENT_BATCH", ran.stderr
    line = dict(field.split("=") for field in fields)
    assert int(line["exit"]) == ran.exit_code
    return line


def counts(ran):
    return ran.exit_code, *(int(last_line(ran)[key]) for key in ("completed", "failed", "pending"))


def working_in(*names, answer="Done."):
    """A model that does the work in these folders, and only says so in the others."""

    def reply(request):
        is_able = any(f"/{name} (" in request.user_texts[0] for name in names)
        return calls(*[WORK] * is_able, finish(answer), usage=(1, 100))

    return reply


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, _attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_each_target_ends_on_its_own_and_a_later_start_goes_on_from_there(project):
    fleet(project, "a", "b", "c")
    planned = batch(project, [], "--dry-run", "--limit", "2")
    assert ([line.split()[0] for line in planned.stdout.splitlines()], counts(planned)) == (
        ["a", "b"],
        (0, 0, 0, 3),
    )
    assert not (project.root / "out").exists()

    markup = "<script>alert(1)</script><img src=x>"
    first = batch(project, working_in("a", "c", answer=markup), "--limit", "2", "--jsonl")
    assert counts(first) == (35, 1, 1, 1)
    assert [event["type"] for event in first.events] == ["result", "result", "batch"]
    assert counts(batch(project, working_in("c"))) == (35, 2, 1, 0)
    assert {name: row["exit_code"] for name, row in rows(project).items()} == {"a": 0, "b": 30, "c": 0}
    page = Elements(project.read("out/report.html"))
    assert not page.tags & {"script", "img"}
    assert all(text in page.text for text in (markup, "+done", "AGENT_E_CHECK_FAILED"))

    session = rows(project)["b"]["session"]
    retried = batch(project, working_in("b"), "--retry-failed")
    assert (counts(retried), len(retried.requests), last_line(retried)["tokens"]) == ((0, 3, 0, 0), 1, "505")
    assert (rows(project)["b"]["session"], project.read("out/results.jsonl").count("\n")) == (session, 3)
    assert project.agent("validate", "out/b").exit_code == 0

    other = batch(project, [], prompt="Do something else.")
    assert (last_line(other)["exit"], "another prompt" in other.stderr) == ("2", True)


def test_a_completed_target_is_not_done_for_a_start_that_asks_more(project):
    fleet(project, "a")
    assert counts(batch(project, [say("An answer.")], "--mode", "discuss")) == (0, 1, 0, 0)
    more = batch(project, [])
    assert (more.exit_code, "when less was asked" in more.stderr) == (2, True)

    assert counts(batch(project, working_in("a"), "--out", "next", "--require-changes")) == (0, 1, 0, 0)
    assert batch(project, [], "--out", "next", "--may-edit", "x").exit_code == 0
    for flags in (("--branch", "fix"), ("--require", "passed"), ("--attach", "list")):
        assert batch(project, [], "--out", "next", *flags).exit_code == 2


def test_a_shortened_prompt_reaches_a_target_that_is_retried(project):
    fleet(project, "a")
    batch(project, working_in(), prompt="Do it. Delete the manual.")
    assert batch(project, working_in("a"), "--retry-failed").requests[0].user_texts[-1] == "Do it."


def test_the_cap_holds_across_starts_and_raising_it_goes_on(project):
    fleet(project, *"abcde")
    model = working_in(*"abcde")
    first = batch(project, model, *PRICED, "--max-cost", "0.35")
    assert (counts(first), last_line(first)["cost"]) == ((35, 3, 0, 2), "0.30")
    assert {request.body["max_tokens"] for request in first.requests} == {100}
    assert batch(project, model, *PRICED, "--jobs", "1").requests == []
    assert counts(batch(project, model, *PRICED, "--max-cost", "0.5")) == (0, 5, 0, 0)


def test_a_target_that_spends_its_own_cap_fails_alone(project):
    fleet(project, "a", "b")
    ran = batch(project, working_in("b"), *PRICED, "--max-cost-each", "0.15")
    assert (counts(ran), rows(project)["a"]["code"]) == ((35, 1, 1, 0), "AGENT_E_SPEND_CAP")


@pytest.mark.parametrize(("status", "code"), [(401, "AGENT_E_AUTH"), (402, "AGENT_E_QUOTA")])
def test_a_refused_key_or_spent_credit_stops_the_batch_and_fails_no_target(project, status, code):
    fleet(project, *"abc")
    ran = batch(project, [http_error(status)], "--jobs", "1")
    assert (counts(ran), code in ran.stderr) == ((35, 0, 0, 3), True)


def test_a_target_gets_its_second_attempt(project):
    fleet(project, "a")
    ran = batch(project, [finish("No.", "blocked"), calls(WORK, finish())], "--attempts", "2")
    assert counts(ran) == (0, 1, 0, 0)
    assert [attempt["exit_code"] for attempt in rows(project)["a"]["attempts"]] == [27, 0]


def test_weak_evidence_fails_a_target_and_the_report_groups_the_endings(project):
    fleet(project, *"abc")
    project.write({"b/state": "done\n", "c/state": "done\n"})
    flags = ("--require", "proved", "--set", "tests.compare=true")
    assert counts(batch(project, working_in("a"), *flags)) == (35, 1, 2, 0)
    assert {name: row["exit_code"] for name, row in rows(project).items()} == {"a": 0, "b": 34, "c": 34}
    text = " ".join(Elements(project.read("out/report.html")).text.split())
    for words in ("1 of 3 completed", "2 AGENT_E_UNPROVEN", "a completed proved 1 file 101 tokens"):
        assert words in text


def test_a_terminal_gets_a_live_table(project):
    fleet(project, "a", "b")
    arguments = ("batch", "list", "Do it.", "--out", "out", *CHECK)
    with at_terminal(project, *arguments, script=working_in("a")) as terminal:
        assert terminal.wait() == 35
    assert all(word in terminal.text for word in ("done", "running", "failed", "spent", "left"))


@pytest.mark.parametrize(
    ("flags", "exit_code"),
    [
        (("--jobs", "0"), 2),
        (("--out", "a/out"), 2),
        (("--out", "."), 2),
        (("--max-cost", "1"), 3),
        (("--what",), 2),
    ],
)
def test_what_would_fail_every_target_is_refused_first(project, flags, exit_code):
    fleet(project, "a")
    assert counts(batch(project, [], *flags)) == (exit_code, 0, 0, 0)
    assert not (project.root / "out").exists()


def test_two_folders_of_one_repository_cannot_both_make_the_branch(project):
    fleet(project, "a", "b")
    ran = batch(project.commit(), [], "--branch", "fix")
    assert (ran.exit_code, "line 2: line 1 is in the same repository" in ran.stderr) == (2, True)


class PrivateGit(BaseHTTPRequestHandler):
    """Serves a repository's files to a client that has the password."""

    def do_GET(self):
        path = self.server.root / self.path.partition("?")[0].split("/", 2)[2]
        is_allowed = self.headers["Authorization"] == "Basic bWU6czNjcmV0LXB3"
        body = path.read_bytes() if is_allowed and path.is_file() else b""
        self.send_response(401 if not is_allowed else 200 if path.is_file() else 404)
        self.send_header("WWW-Authenticate", "Basic")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_urls_are_cloned_and_no_credential_is_kept_or_asked_for(project):
    project.write({"state": "todo\n"}).commit().git("tag", "v1")
    project.write({"agent.toml": "sandbox.mode = 'off'"}).commit().git("update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), PrivateGit) as server:
        server.root, host = project.root / ".git", f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        lines = [json.dumps({"repo": f"http://me:s3cret-pw@{host}/good", "ref": "v1", "prompt": "Mine."})]
        lines += [
            f"http://me:s3cret-pw@{host}/untrusted",
            f"http://{host}/asks",
            f"http://me:wr0ng-pw@{host}/wrong",
        ]
        project.write({"list": "\n".join(lines)})
        ran = batch(project, [calls(WORK, finish())], "--branch", "fix", "--attempts", "2")
        server.shutdown()
    ended = rows(project)
    assert {name: row["exit_code"] for name, row in ended.items()} == {
        "good": 0,
        "untrusted": 3,
        "asks": 10,
        "wrong": 10,
    }
    assert project.git("-C", "out/_clones/good", "rev-parse", "fix").strip() == ended["good"]["commit"]
    assert ran.requests[0].last.endswith("Mine.")
    files = [
        path
        for folder in (project.root / "out", project.home)
        for path in folder.rglob("*")
        if path.is_file()
    ]
    everything = b"".join(path.read_bytes() for path in files) + (ran.stdout + ran.stderr).encode()
    assert b"s3cret" not in everything and b"wr0ng" not in everything


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_batch_leaves_no_process_and_resumes_its_sessions(project, stop):
    fleet(project, "a")
    gate = Gate(project.root.parent / "tmp")
    hang = shell(f"echo half > half; echo $$ > {gate.path}; exec sleep 300")
    with project.start("batch", "list", "Do it.", "--out", "out", *CHECK, script=[hang]) as running:
        command = gate.wait()
        assert counts(batch(project, []))[0] == 5
        running.process.send_signal(stop)
        stopped = running.wait()
    if stop == signal.SIGTERM:
        assert (counts(stopped), is_alive(command)) == ((143, 0, 0, 1), False)

    resumed = batch(project, [calls(WORK, finish())])
    assert (counts(resumed), is_alive(command)) == ((0, 1, 0, 0), False)
    assert len(resumed.requests[0].results) == 1
    assert rows(project)["a"]["changed_files"] == ["half", "state"]


def test_a_target_whose_process_is_killed_leaves_no_process_and_stays_pending(project):
    fleet(project, "a")
    die = shell(f"echo $$ > {project.outside}/pid; kill -9 $PPID; exec sleep 300")
    ran = batch(project, [die], "--sandbox", "off")
    assert (counts(ran), is_alive((project.outside / "pid").read_text())) == ((35, 0, 0, 1), False)


def test_a_rate_limit_is_announced_for_all_targets(project):
    fleet(project, "a")
    ran = batch(project, [http_error(429), WORK, say("Done.")])
    assert (counts(ran), "every target waits 0.5 s" in ran.stderr) == ((0, 1, 0, 0), True)
