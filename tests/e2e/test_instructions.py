from tests.support.manual import example
from tests.support.server import call, calls, finish, say

PAY = {"pay/AGENTS.md": "Round half up.", "pay/rates.py": "RATE = 1\n"}
READ = call("read_file", path="pay/rates.py")


def test_imports_follow_the_deny_rules_and_changes_are_added_at_the_end_once(project):
    top = example("extensions.md", "markdown") + "\n@private.md"
    project.write({"AGENTS.md": top, "docs/style.md": "Use tabs.", "private.md": "Hush.", **PAY})
    first = project.run([READ, finish()], "--deny", "read_file(private.md)").ended()
    assert [word in first.requests[0].raw for word in (b"Use tabs.", b"Hush.", b"Round")] == [
        True,
        False,
        False,
    ]
    assert "private.md is left out" in first.stderr

    project.write({"docs/style.md": "Use spaces."})
    second = project.resume("last", [say("Done.")]).ended().requests[0]
    assert second.user_texts[0] == first.requests[0].user_texts[0]
    third = project.resume("last", [READ, say("Done.")]).ended().requests[-1]
    for request in (second, third):
        assert [request.raw.count(word) for word in (b"Use spaces.", b"Round half up.", b"Hush.")] == [
            1,
            1,
            0,
        ]


def test_an_edit_waits_until_a_subagent_has_seen_the_folders_instructions(project):
    edit = call("edit_file", path="pay/rates.py", old="1", new="2")
    spawn = call("spawn_subagent", tasks=[{"task": "Raise it."}])
    script = [spawn, calls(READ, edit, finish()), edit, finish(), finish()]
    ran = project.write(PAY).run(script).ended()

    held = ran.requests[2]
    assert held.results[1].startswith("Not run: you had not seen the instructions for pay/")
    assert held.last.endswith("Round half up.")
    assert project.read("pay/rates.py") == "RATE = 2\n"


def test_the_whole_format_has_the_instructions_for_what_it_shows_and_writes(project):
    reply = say("ship/box.py\n```python\nSIZE = 1\n```")
    project.write({**PAY, "ship/AGENTS.md": "Use inches."})
    ran = project.run(
        [reply, reply], "--edit-format", "whole", prompt="Add a size like RATE in pay/rates.py."
    )

    first, second = ran.ended().requests
    assert "(pay/AGENTS.md):\nRound half up." in first.last and "(ship/AGENTS.md)" not in first.last
    assert "(ship/AGENTS.md):\nUse inches." in second.last
    assert project.read("ship/box.py") == "SIZE = 1\n"
