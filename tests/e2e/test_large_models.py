import pytest

from tests.support.file_tools import patch_of
from tests.support.projects import BROKEN, MENDED, RED, shell
from tests.support.server import call, calls, finish, http_error, say
from tests.support.server_clients import chunk, stream

FIX = patch_of("*** Update File: calc.py", "@@ def add(a, b):", "-    return a - b", "+    return a + b")


def test_a_gpt_model_patches_through_a_custom_tool_under_the_rules_and_hooks(project):
    project.user_config('[[hooks.after_tool]]\nmatcher = "edit_file"\ncommand = "echo seen >&2; exit 2"\n')
    denied = patch_of("*** Add File: notes", "+x", "*** Delete File: test_calc.py")
    script = [shell(f"apply_patch <<'EOF'\n{denied}\nEOF"), call("apply_patch", input=FIX), finish()]
    flags = ("-m", "openai/gpt-5.2", "--deny", "write_file(test_*)", "--json")
    ran = project.write(RED).run(script, *flags).ended()

    assert ran.requests[0].custom_tool_names == ["apply_patch"]
    assert "edit_file" not in ran.requests[0].tool_names
    assert (project.read("calc.py"), ran.json["changed_files"]) == (MENDED, ["calc.py"])
    assert [(each["tool"], each["subject"]) for each in ran.json["denied_calls"]] == [
        ("apply_patch", "test_calc.py")
    ]
    assert ran.results[1].endswith("hook objects: seen")
    assert "→ apply_patch calc.py" in ran.stderr


@pytest.mark.parametrize("edit_format", ["tools", "patch"])
@pytest.mark.parametrize(
    "model", ["openai-compatible/claude-opus-5-6", "anthropic/claude-sonnet-5-6", "openai/gpt-5.2"]
)
def test_the_first_request_in_a_large_dirty_project_is_under_5000_bytes(project, model, edit_format):
    names = [f"a_module_with_a_rather_long_name_{number}.py" for number in range(70)]
    project.commit().write(RED | dict.fromkeys(names, ""))
    ran = project.run(
        [finish(status="answered")], "-m", model, "--edit-format", edit_format, "--verify", "true"
    )
    first = ran.ended().requests[0]
    assert f"Workspace: {project.root} (" in first.last
    # Where the test's folder lies differs between machines, so it counts as a path of usual length.
    size = len(first.raw.replace(bytes(project.root), b"x" * 38))
    assert size < 5000


def test_a_call_that_never_came_is_not_the_answer_and_reasoning_stays_off_stdout(project):
    look = call("read_file", path="calc.py")
    script = [stream(chunk("tool_calls", content="One moment.")), say("Now I'll read it."), look]
    script += [say("<|tool_call_begin|>read_file"), say("Is it so?</think>It subtracts.")]
    ran = project.write({"calc.py": BROKEN}).run(script).ended()
    assert ran.stdout == "It subtracts.\n"
    for number, words in {1: "did not arrive", 2: "announced a step", 4: "written as text"}.items():
        assert words in ran.requests[number].last


def test_results_shrink_to_a_window_that_the_server_has_named(project):
    error = {
        "message": "This model's maximum context length is 4096 tokens",
        "code": "context_length_exceeded",
    }
    read = calls(call("read_file", path="log"))
    script = [read, http_error(400, {"error": error}), read, finish(status="answered")]
    ran = project.write({"log": "a line\n" * 9000}).run(script).ended()
    assert len(ran.requests[1].results[0]) > 20_000
    assert len(ran.results[-1]) < 3000
    assert " of 9000 shown" in ran.results[-1]
