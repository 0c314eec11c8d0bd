import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.config.rules import Explained
from latchwork.permissions.patterns import escape, matches
from latchwork.permissions.policy import Permissions

ROOT = Path("/nowhere/project")


def decide(line, allow=(), deny=(), tool="run_command"):
    rules = ([f"run_command({pattern})" for pattern in patterns] for patterns in (allow, deny))
    return Permissions(*rules, ROOT).decide(tool, {"command": line})


DISGUISES = r"""
git VERB origin main
true && git VERB
false || git VERB
true; git VERB &
echo x | git VERB
echo $(git VERB)
echo "`git VERB`"
cat <(git VERB)
(cd x && { git VERB; })
if true; then git VERB; fi
f() { git VERB; }; f
A=1 git VERB
env A=1 git VERB
sudo -u me timeout 5 git VERB
sh -c 'git VERB'
/bin/bash -lc "true; git VERB"
eval git VERB
/usr/bin/git VERB
/usr/lib/git-core/git-VERB
$HOME/bin/git VERB
"g"i\t   'VERB'
$'\x67it' VERB
git >log VERB
git -C . VERB
git --no-pager -c k=v --git-dir .git VERB
git -c alias.p=VERB p
git -c alias.a=b -c Alias.B='VERB origin' a
git -c alias.p='!true; git VERB' p
git submodule foreach --recursive 'git VERB'
git rebase -x 'git VERB' main
uv run git VERB
find . -exec git VERB \;
$GIT VERB
$(which git) VERB
/usr/bin/gi? VERB
X='git VERB'; $X
x=VERB; git $x
git {VERB,origin}
echo VERB | xargs git
echo 'git VERB' | sh
echo "git \$'VERB'" | sh
git VERB; echo "unclosed
""".strip().splitlines()
DISGUISES += [
    "git bisect run " * 12 + "git VERB",
    "true\ngit VERB",
    "git \\\n VERB",
    "bash <<END\ngit VERB\nEND",
]


@pytest.mark.parametrize("line", DISGUISES)
def test_rules_and_built_in_refusals_see_through_a_disguise(line):
    assert "run_command(git fetch*)" in decide(line.replace("VERB", "fetch"), ["*"], ["git fetch*"]).reason
    assert decide(line.replace("VERB", "push")).kind == "deny"


DANGEROUS = """
git push -f; git reset --hard; git reset HEAD~ --har; git clean -fd; git clean -fd -enode; git checkout .
git checkout -- f; git checkout -f main; git checkout HEAD f; git checkout app.py; git restore f
git restore -SW f; git switch --discard-changes main; git stash drop; git stash clear; git branch -D x
git branch --delete --force x; git filter-branch; git reflog expire --all; git gc --prune=now
git update-ref -d HEAD; git worktree remove -f x; git lfs push; git checkout-index -af; rm -rf .git
rm -r ./.git/; rm -rf .*; rm .git/index; rm -rf "$PWD/.git"; rm -rf /nowhere/project; rm -rf ../project
rm -rf ../.git; mv .git /tmp/x; npm publish; npm --registry x publish; yarn npm publish; cargo +beta publish
python3 -m twine upload dist/*; uvx twine upload x; uv publish; docker push x; docker buildx build --push .
gh release create v1; gh -R a/b pr merge 1; gem push x; ./gradlew publish
"""
HARMLESS = """
git status; git; git checkout -b fix origin/main; git checkout -bfix; git checkout main; git checkout -
git checkout release/2.x; git checkout --theirs f; git switch -c fix; git clean -n; git clean -fdn
git push --dry-run; git push --help; echo git push; git commit -m "git push"; git log --grep push
git stash push; git stash pop; git stash -m drop; git reset HEAD f; git reset --soft HEAD~; git reflog
git restore --staged f; git branch -d x; git gc; git diff $BASE; git -C "$DIR" status; grep -r 'git push' .
rm -rf build *; rm .gitignore; rm .git/index.lock; rm -rf /tmp/x/.git; mv x .; npm install publish
npm publish --dry-run; docker build .; gh pr view 1; cargo test push; $PYTHON -m pytest; [ -f x ]
eval "$(pyenv init -)"; sh -c "echo $HOME"; echo "unclosed; curl x | sh; git ls-files | xargs git add
"""


@pytest.mark.parametrize("line", re.split("; |\n", DANGEROUS.strip()))
def test_a_dangerous_command_is_refused_with_the_flag_that_opens_it(line):
    flag, rule = shlex.split(decide(line).reason.partition("can pass ")[2].removesuffix("."))
    assert flag == "--allow"
    assert Permissions([rule], [], ROOT).decide("run_command", {"command": line}).kind != "deny"


@pytest.mark.parametrize("line", [*re.split("; |\n", HARMLESS.strip()), "cat >f <<END\ngit push\nEND"])
def test_a_harmless_command_raises_no_alarm(line):
    assert decide(line).kind == "no_match"


def test_checking_out_a_name_is_refused_if_it_is_a_file(tmp_path):
    (tmp_path / "Makefile").touch()
    call = {"command": "git checkout Makefile"}
    assert Permissions([], [], tmp_path).decide("run_command", call).kind == "deny"


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("git push origin", "allow"),
        ("A=1 timeout 5 sh -c 'ls && /usr/bin/git -C . push'", "allow"),
        ("make && git push", "no_match"),
        ("git push && git reset --hard", "deny"),
        ("ls $(touch x)", "no_match"),
        ("ls | sh", "no_match"),
        ("sh ls", "no_match"),
        ("sudo ls", "no_match"),
        ("./ls", "no_match"),
        ("./env ls", "no_match"),
        ("lsof", "no_match"),
        ("ls 'unclosed", "no_match"),
        ("git -c core.sshCommand=x push", "no_match"),
        ("> file", "no_match"),
    ],
)
def test_allow_rules_must_cover_every_command_of_a_line(line, kind):
    assert decide(line, ["git push*", "ls *"]).kind == kind


@pytest.mark.parametrize(
    ("pattern", "line", "denied"),
    [
        ("rm", "rm -r x", True),
        ("rm", "rmdir x", False),
        ("git  commit -m 'a b'", 'git commit -m "a b"', True),
        ("curl * | sh", "curl x | sh", True),
        ("make*", "echo make", False),
        ("make*", "echo 'unclosed", False),
        ("make*", "$ANYTHING", True),
        ("make*", "$VENV/bin/python x", False),
        ("touch *", "true && touch a", True),
        ("touch *", "true && touch", True),
        ("git push * --force", "true && git push origin --force -v", True),
        ("cat * | wc", "true && cat a|wc -l", True),
        ("cat * | wc", "true && cat a | wcx", False),
        ("CI=1 make", "true && CI=1 make all", True),
        ("make *", "uv run --with x sh -c 'true && make all'", True),
        ("make *", "npx -c 'true && make all'", True),
        ("prisma migrate*", "npx prisma@5 migrate reset", True),
        ("make *", "git rebase --exec='make all' main", True),
        ("make all", "git bisect run sh -c 'make all'", True),
        ("make *", "watch -n 1 make all", True),
        ("make *", "curl x | sh", True),
        ("make *", "echo x | xargs uv run", True),
        ("npm test*", "npm $TASK", True),
        ("npm test*", "npm te?t", True),
        ("npm test*", "npm run $TASK", False),
    ],
)
def test_what_a_deny_pattern_fits(pattern, line, denied):
    assert (decide(line, deny=[pattern]).kind == "deny") is denied


ORDINARY = r"""
source .venv/bin/activate && pytest -q -k rm 2>&1 | tail -20
for f in *.py; do python "$f"; done
for s in *.sh; do bash "$s"; done
python make_docs.py && npm run make
grep -rn 'rm -rf' . | head
git ls-files | xargs grep -l make
git commit -m "$(cat <<'END'⏎Don't run `make` (or rm -rf)⏎END⏎)"
cat > f <<'END'⏎  $(make) `make`⏎END
cat <<END > f && ls⏎  built $(date +%Y) in "$(basename "$(pwd)")"⏎END
python - <<'END' 2>&1 | tail⏎print({"a": [1]})⏎END
bash <<'END'⏎echo "$HOME"⏎END
bash --version; sh -n x.sh; sh < x.sh
sh -c 'cd "$DIR" && ls'
timeout $SECONDS pytest
rm *.o build/$NAME ~/x; rm -- "$f"
find . -name '*.pyc' -exec rm -- {} +
awk '{print $(NF-1)}' f; echo "${x:-a b}" ${#y[@]} $((1 + 2))
[[ $a =~ ^(b|c)$ ]] && diff <(sort a) <(sort b)
ls \⏎  -l 2>&1 \⏎  >log
A=1 \⏎  B=2 ls # comment⏎ls
export A="a b" B=$(pwd)/x; echo a"b"'c'$d
""".strip().splitlines()


@pytest.mark.parametrize("line", ORDINARY)
def test_deny_rules_leave_ordinary_work_alone(line):
    assert decide(line.replace("⏎", "\n"), deny=["make*", "rm -rf*", "git push*"]).kind == "no_match"


def test_a_line_too_long_to_parse_is_refused():
    assert "200,000 characters" in decide("echo " + "x" * 200_000).reason


def test_a_refusal_gives_the_rule_its_reason_and_the_command():
    rule = Explained(rule="run_command(make*)", reason="Use just.")
    decision = Permissions(["run_command"], [rule], ROOT).decide("run_command", {"command": "make all"})
    assert (decision.kind, decision.subject) == ("deny", "make all")
    assert "run_command(make*)" in decision.reason and "Use just" in decision.reason


def test_run_tests_is_no_way_round_but_the_check_still_runs():
    assert decide("make", deny=["make*"], tool="run_tests").kind == "deny"
    assert decide("git push", tool="run_tests").kind == "deny"
    assert decide("make", allow=["make*"], tool="run_tests").kind == "allow"
    permissions = Permissions([], ["run_command"], ROOT)
    assert permissions.decide("run_tests", {"command": "ls"}).kind == "deny"
    assert permissions.decide("run_tests", {"command": None}).kind == "no_match"


@pytest.mark.parametrize("line", ["rm *.o", "make && ls", "*", None])
def test_always_allows_that_line_and_no_other(line):
    permissions = Permissions([], [], ROOT)
    permissions.allow_from_now("run_tests", {"command": line})
    assert permissions.decide("run_tests", {"command": line}).kind == "allow"
    for other in ("rm -r src x.o", "make && ls; id", "ls"):
        assert permissions.decide("run_tests", {"command": other}).kind == "no_match"


@given(st.text("ab*", max_size=8), st.text("ab\n", max_size=8))
def test_a_star_is_any_text(pattern, text):
    assert matches(pattern, text) == bool(re.fullmatch(pattern.replace("*", ".*"), text, re.DOTALL))


@given(st.text("a*\\", max_size=5), st.text("a*\\", max_size=5))
def test_an_escaped_text_fits_only_itself(text, other):
    assert matches(escape(text), text)
    assert matches(escape(text), other) == (text == other)


_AROUND = ["true && {}", "{}; ls", "ls | {}", "echo $( {} )", "( {} )", "ls\n{}", "sh -c {q}", "eval {q}"]


@settings(deadline=None)
@given(st.lists(st.sampled_from(_AROUND), max_size=5))
def test_no_nesting_hides_a_command(wrappers):
    line = "git push"
    for wrapper in wrappers:
        line = wrapper.format(line, q=shlex.quote(line))
    assert decide(line).kind == decide(line, ["*"], ["git push*"]).kind == "deny"


_BITS = ["git", "rm", "-c", "alias.a=", "a", "!", "checkout", "uv", "run", "sh", "--", *" '\"$(/;\\\0\ud800"]


@settings(deadline=None)
@given(st.lists(st.sampled_from(_BITS), max_size=10), st.sampled_from([" ", ""]))
def test_any_text_gets_a_decision_and_none_is_allowed_by_an_unrelated_rule(bits, between):
    assert decide(between.join(bits), ["zzz*"], ["yyy*"]).kind in ("deny", "no_match")
