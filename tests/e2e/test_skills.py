from tests.support.manual import example
from tests.support.server import call, finish


def skill(name, description, body="Body."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def test_the_prompt_has_name_and_description_and_the_body_is_read_on_demand(project):
    path = ".agents/skills/release-notes/SKILL.md"
    project.write({path: example("extensions.md", "markdown", 1)})
    ran = project.run([call("read_file", path=path), finish()]).ended()
    assert f"release-notes ({path}): Write the changelog" in ran.requests[0].last
    assert ["git log" in request.last for request in ran.requests] == [False, True]


def test_the_projects_skill_beats_the_homes_and_a_malformed_one_is_named(project):
    for name in ("both", "mine"):
        (project.home / ".agents/skills" / name).mkdir(parents=True)
        (project.home / ".agents/skills" / name / "SKILL.md").write_text(skill(name, f"Home's {name}."))
    project.write(
        {
            ".agents/skills/both/skill.md": skill("both", "Use when: café.")
            .replace("\n", "\r\n")
            .encode("utf-16"),
            ".agents/skills/bare/SKILL.md": "No front matter.",
            ".claude/skills/misnamed/SKILL.md": skill("other", "Something."),
        }
    )
    ran = project.run(
        [call("read_file", path=str(project.home / ".agents/skills/mine/SKILL.md")), finish()]
    ).ended()

    told = ran.requests[0].last
    assert [text in told for text in ("Use when: café.", "Home's mine.", "Home's both.", "Something.")] == [
        True,
        True,
        False,
        True,
    ]
    assert "bare is skipped" in ran.stderr
    assert "Body." in ran.results[0]
