import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.batch.folder import BatchFolder
from latchwork.batch.state import BatchState
from latchwork.batch.targets import parse_targets
from latchwork.core.errors import AgentError, ExitReason


@pytest.fixture
def base(tmp_path):
    for name in ("a/app", "b/app", "with space"):
        (tmp_path / name).mkdir(parents=True)
    return tmp_path


def names(text, base):
    state = BatchState(BatchFolder(base / "out"))
    state.enrol(parse_targets(text, "list", base), (), None)
    return {name: target.repo for name, target in state.targets.items()}


def test_a_list_may_be_as_people_save_it(base):
    text = "\ufeff# ours\r\n a/app \r\n\r\n./a/app/\rwith space\n\ufeffb/app"
    assert names(text, base) == {"app": "a/app", "with-space": "with space", "b-app": "b/app"}


def test_a_url_is_the_same_target_with_any_credential_or_suffix(base):
    urls = ["https://me:pw@h.test/x/app.git", "https://token@h.test/x/app/", "git@h.test:y/app.git"]
    assert names("\n".join(urls), base) == {"app": "https://h.test/x/app.git", "y-app": urls[2]}


def test_no_target_takes_a_given_name_or_that_of_the_batchs_own_files(base):
    text = 'a/app\n{"repo": "b/app", "name": "App"}\nhttps://h.test/x/report.html'
    assert list(names(text, base)) == ["a-app", "App", "x-report.html"]


def test_an_object_gives_the_target_its_own_job(base):
    fields = {"repo": "ssh://git:pw@h.test/x", "ref": "v1", "prompt": "Go.", "verify": "make", "name": None}
    [target] = parse_targets(json.dumps(fields), "list", base)
    assert (target.repo, target.ref, target.prompt) == ("ssh://git@h.test/x", "v1", "Go.")
    assert target.verify == ("make",)


@pytest.mark.parametrize(
    "line",
    [
        "missing",
        "me:s3cret@h.test/x",
        "https://me:s3cret/x@h.test/x",
        "https://h.test/x?token=s3cret",
        "ext://sh -c s3cret",
        '{"repo": "https://s3cret@h.test/x",}',
        '{"url": "a/app"}',
        '{"name": "x"}',
        '{"repo": 3}',
        '{"repo": "a/app", "name": "../x"}',
        '{"repo": "b/app", "ref": "main"}',
        '{"repo": "https://h.test/x", "ref": "--force"}',
        '{"repo": "a/app", "name": "one", "prompt": "Another."}',
        '{"repo": "b/app", "name": "ONE"}',
    ],
)
def test_a_bad_line_is_named_by_its_number_without_its_credential(base, line):
    with pytest.raises(AgentError) as caught:
        parse_targets(f'{{"repo": "a/app", "name": "one"}}\n\n{line}\n', "list", base)
    assert (caught.value.reason, caught.value.meta) == (ExitReason.USAGE, {"lines": [3]})
    assert caught.value.cause.startswith("list, line 3: ") and "s3cret" not in caught.value.cause


PIECES = ["https://", "file://", "{", '"repo":', '"', "}", "@", ":", "/", "[", "a/app", "\n", "~", "\0", "é"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=10).map("".join))
def test_any_list_gives_plain_names_or_a_usage_error(base, text):
    try:
        found = names(text, base)
    except AgentError as error:
        assert error.reason is ExitReason.USAGE
    else:
        assert found and all(name[0].isalnum() and name.isascii() and "/" not in name for name in found)


@given(st.text(min_size=1), st.sampled_from(["https://{}@h.test/x", "https://me:{}@h.test/x"]))
def test_any_encoded_credential_is_left_out(base, secret, form):
    [target] = parse_targets(form.format(quote(secret, safe="")), "list", base)
    assert target.repo == "https://h.test/x"
