import pytest

from latchwork.core.errors import AgentError
from latchwork.core.events import ImportEvent, SessionStartEvent, SnapshotEvent
from latchwork.export.importing import session_folder
from latchwork.session.changes import read_changes
from latchwork.session.journal import read_journal
from latchwork.session.patch import make_patch
from latchwork.session.store import Store
from latchwork.session.undo import plan_undo
from tests.support.journals import opening


@pytest.fixture
def store(tmp_path):
    (tmp_path / "state/sessions").mkdir(parents=True)
    return Store(tmp_path / "state")


def test_an_import_is_a_private_copy_that_belongs_to_this_workspace(export, store, tmp_path):
    source = export()
    folder = session_folder(str(source), tmp_path, store)
    assert folder == store.find("last", tmp_path) == store.sessions / "0123abcd"
    *copied, last = read_journal(folder)
    assert copied == list(read_journal(source))
    assert last.event == ImportEvent(str(source.resolve()), str(tmp_path))
    assert (folder / "journal.jsonl").stat().st_mode & 0o077 == 0


def test_a_taken_id_is_left_alone_and_an_unused_copy_is_not_made_twice(export, store, tmp_path):
    source = str(export())
    first = session_folder(source, tmp_path / "one", store)
    second = session_folder(source, tmp_path / "two", store)
    assert first != second == session_folder(source, tmp_path / "two", store)


def test_an_id_from_the_file_is_never_a_path(export, store, tmp_path):
    folder = session_folder(str(export([SessionStartEvent(1, "../../x", "/project", "0")])), tmp_path, store)
    assert list(store.sessions.iterdir()) == [folder] and not (tmp_path / "x").exists()


def test_a_damaged_export_is_not_imported(export, store, tmp_path):
    (export() / "ledger.json").write_text("{}")
    with pytest.raises(AgentError, match=r"ledger\.json"):
        session_folder(str(tmp_path / "out"), tmp_path, store)
    assert not list(store.sessions.iterdir())


def test_a_folder_named_last_does_not_stand_in_for_the_last_session(export, store, tmp_path, monkeypatch):
    export(name="last")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AgentError, match="no session has run"):
        session_folder("last", tmp_path, store)
    assert session_folder("./last", tmp_path, store).name == "0123abcd"


@pytest.mark.anyio
async def test_before_its_next_turn_an_import_has_nothing_to_diff_or_undo(export, store, tmp_path):
    source = export([*opening(tmp_path), SnapshotEvent("start", "1" * 40, "1" * 40)])
    work = read_changes(session_folder(str(source), tmp_path, store), store)
    patch = await make_patch(work)
    assert patch.content == b"" and "earlier-1.patch" in patch.notes[0]
    assert not (await plan_undo(work)).paths
