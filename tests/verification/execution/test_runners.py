import subprocess
import sys

import pytest

from latchwork.verification.execution.runners import runs_tests

RUNS = """
pytest
cd app && .venv/bin/pytest -x 2>&1 | tail -20
CI=1 timeout 60 python3.12 -W error -m pytest
python -munittest discover
python -m coverage run -p -m pytest
python manage.py test
python -m django test
ctest --test-dir build
uv run --with pytest-cov pytest
poetry run python -m pytest
bash -lc 'tox -e py'
npx -y vitest@3 run
node node_modules/jest/bin/jest.js
node --import tsx --test
npm t
npm --prefix web run test:unit
pnpm exec jest
yarn jest
bun test
go test ./...
cargo +nightly test
cargo t
make -C app -j2 test
./mvnw -q clean verify
sh gradlew :app:test
"""
DOES_NOT = """
pytest --version
python -m pytest --collect-only -q
pip install pytest
python -m pip install pytest
python -c pytest
uv add pytest
uv run --with pytest python app.py
grep pytest README.md
echo 'a; pytest'
which pytest
ctest -N
python manage.py migrate
test -f x
npm install jest
yarn add vitest
npx jest --listTests
node app.js test
go build ./test
cargo test --no-run
make -C test all
mvn package -DskipTests
gradle build -x test
"""


@pytest.mark.parametrize("line", RUNS.strip().splitlines())
def test_a_runner_is_recognised(line):
    assert runs_tests(line)


@pytest.mark.parametrize("line", DOES_NOT.strip().splitlines())
def test_a_mention_of_a_runner_is_not_a_run(line):
    assert not runs_tests(line)


def test_an_ordinary_command_does_not_load_the_parser():
    code = (
        "import sys; from latchwork.verification.execution.runners import runs_tests\n"
        "print(runs_tests('git diff | head'), 'tree_sitter' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"
