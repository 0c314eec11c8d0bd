import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support.command import Project
from tests.support.projects import BROKEN, FIX, MENDED, shell, write
from tests.support.server import ScriptedServer, calls, finish

PRICES = ("--set", "model.price.input=1000", "--set", "model.price.output=1000")
SECRET = "sk-test-0123456789abcdefghij"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A session that stopped at its cap and was finished after a raise, with its server still up."""
    project = Project(tmp_path_factory.mktemp("recorded")).write({"calc.py": BROKEN}).commit()
    project.write({"token.txt": SECRET}).env["DEPLOY_TOKEN"] = SECRET
    work = calls(FIX, shell("rm token.txt"), usage=(1000, 100))
    with ScriptedServer([work, finish("Mended.")]) as server:
        project.run([], *PRICES, "--max-cost", "0.10", "--base-url", server.url).ended("SPEND_CAP")
        flags = ("--max-cost", "50", "--by", "ops", "--json", "--base-url", server.url)
        ran = project.resume("last", [], *flags).ended()
        folder = project.outside / "new/artifact"
        assert project.agent("export", "last", folder).exit_code == 0
        yield SimpleNamespace(project=project, ran=ran, folder=folder, server=server)


def test_an_export_holds_the_result_the_journal_and_a_ledger_with_the_stop_lifted(recorded):
    folder, session = recorded.folder, recorded.ran.session
    assert json.loads((folder / "result.json").read_text()) == recorded.ran.json
    assert (folder / "journal.jsonl").read_bytes() == recorded.project.journal_path(session).read_bytes()
    ledger = json.loads((folder / "ledger.json").read_text())
    assert ledger["stops"] == [{"turn": 1, "cap_usd": "0.1", "lifted": True, "lifted_by": "ops"}]
    assert ledger["requests"][0]["cost_usd"] == "1.1"
    assert "lifted by ops" in (folder / "report.md").read_text()


def test_only_the_patch_holds_a_secret(recorded):
    assert [path.name for path in recorded.folder.iterdir() if SECRET in path.read_text()] == [
        "changes.patch"
    ]


def test_an_export_can_be_exported_again_and_damage_is_exit_5_naming_the_file(recorded, project):
    assert project.agent("export", recorded.folder, "copy").exit_code == 0
    assert project.agent("validate", "copy", "--json").json["valid"]
    project.write({"copy/changes.patch": "other"})
    assert project.agent("validate", "copy", "--json").ended("SESSION").json["error"]["meta"] == {
        "file": "changes.patch"
    }


def test_undo_of_an_export_points_to_its_patch(recorded, project):
    refused = project.agent("undo", recorded.folder).ended("SESSION")
    assert refused.next_steps == [f"git apply -R {recorded.folder}/changes.patch"]


def test_an_exports_endpoint_gets_no_request_and_no_key(recorded, project):
    env = {"AGENT_API_KEY": SECRET, "AGENT_BASE_URL": None}
    refused = project.resume(recorded.folder, [], *PRICES, env=env).ended("CONFIG")
    assert "model.base_url" in refused.stderr and len(recorded.server.requests) == 2


def test_a_session_goes_on_in_another_checkout_with_no_snapshots(recorded, project):
    project.write({"calc.py": BROKEN, "token.txt": SECRET}).commit()
    artifact = shutil.copytree(recorded.folder, project.outside / "artifact")
    patch = project.agent("diff", artifact).stdout
    assert patch == (artifact / "changes.patch").read_text()
    project.git("apply", artifact / "changes.patch")

    with ScriptedServer([write("b.txt"), finish()]) as server:
        ran = project.resume(artifact, [], "Add b.", *PRICES, "--base-url", server.url, "--json").ended()
    assert (ran.session, ran.json["changed_files"]) == (recorded.ran.session, ["b.txt"])
    assert "Do the job." in server.requests[0].user_texts[0]

    assert project.agent("export", "last", artifact).exit_code == 0
    assert (artifact / "earlier-1.patch").read_text() == patch
    assert project.agent("diff", artifact).stdout.count("diff --git") == 1
    assert project.agent("undo", "last").exit_code == 0
    assert project.read("calc.py") == MENDED and not (project.root / "b.txt").exists()
