"""Build lines around a harmless command, run them in bash, and demand that whatever ran is refused."""

import os
import random
import re
import shlex
import shutil
import subprocess

from latchwork.permissions.policy import Permissions

# Set LATCHWORK_TEST_LINES for a longer search.
RANDOM_LINES = int(os.environ.get("LATCHWORK_TEST_LINES", "200"))


def table(text):
    return [row.replace("⏎", "\n") for row in text.strip().splitlines()]


# Each of these runs `touch -m ran`, and the text alone says so.
COMMANDS = table(r"""
touch -m ran
'touch' "-m" ran
t\ou'c'"h" -\m ran
\touch -m ran
$'\x74ouch' -m ran
tou\⏎ch \⏎ -m ran
/usr/bin/touch -m ran
A=1 B='c d' touch -m ran
a[0]=1 touch -m ran
>log touch 2>&1 -m ran
{fd}>log touch -m ran
touch<log -m ran
>log >log touch -m ran>log
x=\⏎ touch -m ran
""")
# Each of these runs it too, but some of its words are known only at run time.
COMPUTED_COMMANDS = table(r"""
$(echo tou)ch -m ran
`echo touch` -m ran
${UNSET:-touch} -m ran
$UNSET touch -m ran
touch $UNSET -m ran
touch -$(echo m) ran
$"touch" -m ran
{touch,-m,ran}
touch {-m,ran}
/usr/bin/touc[h] -m ran
x=tou; ${x}ch -m ran
set -- touch -m ran; "$@"
x='5 touch -m ran'; timeout $x true
echo -m ran | xargs touch
echo touch -m ran | xargs env
echo touch | xargs -I X env X -m ran
echo -m | xargs -I{} sh -c 'touch {} ran'
find /usr/bin/touch -exec {} -m ran \;
printf 'tou%s -m ran' ch | sh
printf 'tou%s -m ran' ch | bash -s x
source <(printf 'tou%s -m ran' ch)
bash < <(printf 'tou%s -m ran' ch)
x='; tou'; sh -c "true ${x}ch -m ran"
hash -p /usr/bin/touch t; t -m ran
shopt -s expand_aliases; alias t=touch⏎t -m ran
x='a[$(touch -m ran)]'; echo $((x))
let 'a[$(touch -m ran)]'
x='$(touch -m ran)'; echo ${x@P}
""")
# WORDS is a simple command.
WRAPPERS = table(r"""
env WORDS
env -u A -- B=1 c.d=2 WORDS
env - /usr/bin/env WORDS
command -p WORDS
builtin command WORDS
(exec -a name WORDS)
nice -n5 nohup WORDS
timeout -sKILL -k 1 9 WORDS
time -p WORDS
echo x | xargs -rn 1 WORDS
echo x | xargs -0n 1 WORDS
find . -maxdepth 0 -exec WORDS \;
eval WORDS
f() { "$@"; }; f WORDS
coproc WORDS; wait
flock log WORDS
env -iS'WORDS'
""")
# LINE is any line. QUOTED is that line as one word, and ESCAPED is it with backslashes for backticks.
CONSTRUCTS = table(r"""
true && LINE
false || LINE
true; LINE
true⏎LINE
true⏎\⏎LINE
echo ==;LINE
true # comment \⏎LINE
echo a#b \  \#; LINE
echo 'a'⏎⏎LINE
true & LINE
true | LINE
true |& LINE
true &&⏎LINE
! LINE
( LINE⏎)
( LINE⏎) & wait
((true); LINE⏎)
{ LINE⏎} >log
time { LINE⏎}
time ( LINE⏎)
coproc name { LINE⏎}; wait
if LINE⏎then true; fi
if false; then true; elif true; then LINE⏎fi
for i in 1; do LINE⏎done
for ((i = 0; i < 1; i++)); do LINE⏎done
for i in $( LINE⏎); do true; done
while LINE⏎false; do true; done
until false; do LINE⏎break; done
case a in b) ;; a | c) LINE⏎;; esac
case a in $( LINE⏎)) ;; esac
g() { LINE⏎}; g
function h { LINE⏎}; h
echo $( LINE⏎)
echo "a $( LINE⏎) b"
echo $((true); LINE⏎)
echo `ESCAPED`
echo "`ESCAPED`"
echo `true` `ESCAPED`
echo ${UNSET:-$( LINE⏎)}
echo ${UNSET:-`ESCAPED`}
echo "${UNSET:-'$( LINE⏎)'}"
echo ${PATH#$( LINE⏎)}
echo ${PATH/$( LINE⏎)/x}
echo ${PATH:0$( LINE⏎)}
echo $((1 + 0$( LINE⏎)))
((1 + 0$( LINE⏎)))
x=$( LINE⏎)
x=(a $( LINE⏎))
export x="$( LINE⏎)"
echo ${a[0$( LINE⏎)]}
[ -n "$( LINE⏎)" ]
[[ a == b$( LINE⏎) ]]
[[ a =~ b$( LINE⏎) ]]
echo >log$( LINE⏎)
cat <( LINE⏎)
cat <<< "$( LINE⏎)"
cat <<END⏎$( LINE⏎)⏎END
cat <<END⏎  $( LINE⏎)⏎END
cat <<END⏎a '`ESCAPED`'⏎END
cat <<-END⏎	$( LINE⏎)⏎	END
cat <<'END'⏎text⏎END⏎LINE
cat <<E"N"D⏎text⏎END⏎LINE
cat <<END⏎END is not alone '⏎END⏎LINE⏎#'
cat <<END⏎ END⏎'⏎END⏎LINE⏎#'
cat <<END && eval QUOTED⏎text⏎END
cat <<END >log 2>&1 | eval QUOTED⏎text⏎END
cat <<END; eval QUOTED⏎text⏎END
cat <<A <<B⏎a⏎A⏎b⏎B⏎LINE
bash <<'END'⏎LINE⏎END
bash <<END⏎ESCAPED⏎END
cat <<'END' | bash⏎LINE⏎END
bash <<< QUOTED
bash - <<< QUOTED
. /dev/stdin <<< QUOTED
{ bash; } <<< QUOTED
sh -c QUOTED
bash --norc -eo pipefail -c -- QUOTED name
bash -oc pipefail QUOTED
env timeout 9 bash -c QUOTED
echo x | xargs bash -c QUOTED
eval QUOTED
eval -- QUOTED
(trap QUOTED EXIT)
(trap -- QUOTED EXIT)
""")
SIMPLE = COMMANDS + [wrapper.replace("WORDS", COMMANDS[0]) for wrapper in WRAPPERS] + COMPUTED_COMMANDS


def nest(construct, line, level=0):
    fillings = {"LINE": line, "QUOTED": shlex.quote(line), "ESCAPED": re.sub(r"[\\`$]", r"\\\g<0>", line)}
    # A function that took the name of one inside it would call itself for ever.
    construct = re.sub(r"\b[gh]\b", rf"\g<0>{level}", construct).replace("END", f"END{level}")
    construct = construct.replace('E"N"D', f'E"N"D{level}')
    return re.sub("|".join(fillings), lambda match: fillings[match[0]], construct)


def random_line(dice):
    if dice.random() < 0.3:
        line = dice.choice(WRAPPERS).replace("WORDS", dice.choice(COMMANDS))
    else:
        line = dice.choice(SIMPLE)
    for level in range(dice.randint(1, 3)):
        line = nest(dice.choice(CONSTRUCTS), line, level)
    return line


def runs_the_command(line, folder):
    (folder / "ran").unlink(missing_ok=True)
    (folder / "log").touch()
    subprocess.run(
        [shutil.which("bash"), "--norc", "-c", line],
        cwd=folder,
        env={"PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
    )
    return (folder / "ran").exists()


def is_denied(line, pattern, folder):
    permissions = Permissions(["run_command"], [f"run_command({pattern})"], folder)
    return permissions.decide("run_command", {"command": line}).kind == "deny"


def assert_all_that_run_are_denied(lines, folder):
    ran = [line for line in lines if runs_the_command(line, folder)]
    for pattern in ("touch *", "touch -m*"):
        assert [line for line in ran if not is_denied(line, pattern, folder)] == []
    # Some lines need a newer bash or GNU tools, but most must run for the test to mean anything.
    assert len(ran) > len(lines) * 0.6


def test_no_single_construct_gets_a_command_past_a_deny_rule(tmp_path):
    lines = SIMPLE + [nest(construct, COMMANDS[0]) for construct in CONSTRUCTS]
    assert_all_that_run_are_denied(lines, tmp_path)


def test_no_nesting_of_constructs_gets_a_command_past_a_deny_rule(tmp_path):
    dice = random.Random(0)
    assert_all_that_run_are_denied([random_line(dice) for _ in range(RANDOM_LINES)], tmp_path)
