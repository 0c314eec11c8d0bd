import pytest

from latchwork.workspace.shell.launchers import launched_command, program_name, script_command


@pytest.mark.parametrize(
    "launcher",
    [
        *("python -m", "/usr/bin/python3.12 -W error -um", "uv run --with x", "uv --project p run --"),
        *("uv tool run", "uvx --from x", "pipx run --spec x", "conda run -n x", "coverage run -p -m"),
        *("npx -y -p x", "npm exec -w x --", "pnpm -w dlx", "yarn", "yarn run", "bun x", "bundle exec"),
    ],
)
def test_a_launcher_gives_the_command_that_it_starts(launcher):
    assert launched_command((*launcher.split(), "tool", "-x", "a")) == ("tool", "-x", "a")


def test_a_module_may_be_attached_to_its_option():
    assert launched_command(("python", "-mtool", "-x", "a")) == ("tool", "-x", "a")


@pytest.mark.parametrize("line", ["ls tool", "uv add tool", "npm install tool", "python -c tool", "npx"])
def test_other_commands_start_nothing(line):
    argv = tuple(line.split())
    assert launched_command(argv) == script_command(argv) == ()


@pytest.mark.parametrize("interpreter", ["python -u", "node", "npm run"])
def test_a_script_is_not_a_launched_command(interpreter):
    argv = (*interpreter.split(), "tool", "a")
    assert (launched_command(argv), script_command(argv)) == ((), ("tool", "a"))


@pytest.mark.parametrize("word", ["jest", "./bin/jest.js", "jest@29", "@scope/jest@latest"])
def test_a_program_is_known_by_its_bare_name(word):
    assert program_name(word) == "jest"
