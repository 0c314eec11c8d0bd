import pytest

from latchwork.extensions import skills


def offered(root, files):
    """Return the prompt's lines for these files, of which those in `project` take precedence."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"---\n{text}\n---\n" if name.endswith(".md") else text)
    notices = []
    lines = skills.describe_skills([root / "home", root / "project"], root, notices.append).splitlines()
    return lines[1:], notices


@pytest.mark.parametrize(
    ("fields", "name", "description"),
    [
        ("name: Acme:Charts 2\ndescription: Draw.", "Acme:Charts 2", "Draw."),
        ("description: Draw.\nwhen_to_use: For plots.", "a", "Draw. For plots."),
        ("description: 'Draw.'\nargument-hint: [file] [kind]", "a", "Draw."),
        (
            "description: Use when:\n  asked to: draw\ndisable-model-invocation: false",
            "a",
            "Use when: asked to: draw",
        ),
        (f"name: {'n' * 99}\ndescription: {'d' * 2000}", "n" * 63 + "…", "d" * 1023 + "…"),
    ],
)
def test_a_skill_that_breaks_the_specification_is_offered(tmp_path, fields, name, description):
    path = "project/subject/a/SKILL.md"
    assert offered(tmp_path, {path: fields}) == ([f"- {name} ({path}): {description}"], [])


@pytest.mark.parametrize(
    "files",
    [
        {"project/a/SKILL.md": "description: Ship.\ndisable-model-invocation: true"},
        {"project/a/SKILL.md": 'description: Use when: asked\ndisableModelInvocation: "True" # Always.'},
        {
            "project/a/SKILL.md": "description: Ship.",
            "project/a/agents/openai.yaml": "policy:\n  allow_implicit_invocation: false",
        },
    ],
)
def test_a_manual_skill_is_not_offered_and_neither_is_the_one_that_it_replaces(tmp_path, files):
    assert offered(tmp_path, {"home/a/SKILL.md": "description: Old.", **files}) == ([], [])


def test_the_limit_leaves_out_the_users_skills_first(tmp_path, monkeypatch):
    monkeypatch.setattr(skills, "MAX_SKILLS", 1)
    files = {"home/a/SKILL.md": "description: A.", "project/b/SKILL.md": "description: B."}
    [line], [notice] = offered(tmp_path, files)
    assert line.endswith("B.") and "home/a" in notice.text
