"""Read from the user's request what a small model cannot be trusted to work out.

These are judgements about English wording. Each one errs on the side that loses nothing: when in doubt, a
request is a task, tests stay as they are, and no definition is removed.
"""

import re
from pathlib import PurePosixPath

_CHANGE_VERBS = (
    "fix|add|make|create|write|change|update|remove|delete|rename|implement|refactor|replace|move|extend"
    "|correct|repair|convert|edit|rewrite|mend|patch|modify|improve"
)
_ORDER = re.compile(
    rf"(?:^|[,;:] |\b(?:please|and|then|so|(?:can|could|would|will) you(?: \w+)?) )(?:{_CHANGE_VERBS})\b",
    re.I,
)
_POLITE_ORDER = re.compile(
    r"\b(?:can|could|would|will) you (?!(?:please )?(?:explain|tell|describe|show))", re.I
)
_ASKS_FOR_WORDS = re.compile(
    r"(?:please )?(?:what|why|how|where|which|who|explain|describe|summari[sz]e|tell me)\b", re.I
)
_EDITS_TESTS = r"\b(?:add|write|create|update|rewrite|extend|change|edit|remove|delete|rename|port)\b"
# A word between a verb and its object. Any of those that are left out starts another thought.
_FILLER = (
    r"(?!(?:so|that|until|to|for|because|since|as|if|when|while|where|but|then|before|after|per|using|against"
    r"|make|makes|run|keep|get|pass|fix|see|check|satisfy|shown|\w+ed (?:in|by))\b)\S*[^\s,;:]"
)
_TESTS_AS_SUBJECT = r"(?!\S* (?:should|must|still|will|are|is|pass|passes|fail|fails)\b)"
_NEGATION = re.compile(r"\b(?:not|cannot|dont|\w+n['\u2019]t|never|without|no|avoid)\b", re.I)
_END_OF_OBJECT = re.compile(
    r"[;:]|\b(?:from|in|inside|of|with|to|into|on|at|by|for|using|but|except|not|keep\w*|leav\w+|so|that|which"
    rf"|where|when|because|since|then|and (?:use|call|{_CHANGE_VERBS})(?= \S))\b",
    re.I,
)
_ABOUT_FAILURES = re.compile(r"\b(?:fail\w*|pass\w*|red|green|broken)\b", re.I)
_REMOVES = re.compile(r"\b(?:remove|delete|drop|rename|replace|move|inline|merge)\b", re.I)
_SCRIPT = re.compile(
    r"__main__|\b(?:main (?:block|guard)|entry point|command.line|CLI|when run|as a script)\b", re.I
)
_MAX_READ = 4000  # The instruction comes first, and the rest is usually an attachment.


def is_question(request: str) -> bool:
    """Return whether the request asks for words, and not for a change."""
    sentences = _sentences(request)
    if not sentences or any(
        _ORDER.search(sentence) or _POLITE_ORDER.search(sentence) for sentence in sentences
    ):
        return False
    return sentences[-1].endswith(("?", "\uff1f")) or all(map(_ASKS_FOR_WORDS.match, sentences))


def asks_to_edit_test(request: str, path: str) -> bool:
    """Return whether the request asks for this test file, or with no path for any, to be written."""
    name = re.escape(PurePosixPath(path).name) or r"(?:test_\w+|\w+[._](?:test|spec))\.\w+"
    the_tests = rf"{_EDITS_TESTS}(?: {_FILLER}){{0,3}} (?:tests?\b|\S*{name}){_TESTS_AS_SUBJECT}"
    in_the_file = rf"\b(?:{_CHANGE_VERBS})(?:(?: {_FILLER}){{1,5}} in)? \S*{name}|^in \S*{name}"
    for sentence in _sentences(request):
        found = re.search(the_tests, sentence, re.I)
        if found and not _NEGATION.search(sentence[: found.end()]):
            return True
        # "Fix the failing test in test_dates.py" means the code under test.
        names_the_file = re.search(in_the_file, sentence, re.I)
        if names_the_file and _ORDER.search(sentence) and not _ABOUT_FAILURES.search(request[:_MAX_READ]):
            return not _NEGATION.search(sentence)
    return False


def asks_to_remove(request: str, name: str) -> bool:
    """Return whether the request asks for the definition of this name to go, or to get another name."""
    for sentence in _sentences(request):
        for verb in _REMOVES.finditer(sentence):
            # In "remove the print from add", `add` is the place and not the thing to remove.
            subject = _END_OF_OBJECT.split(sentence[verb.end() :])[0]
            is_named = re.search(rf"(?<!\w){re.escape(name)}(?!\w|`?['\u2019]s\b)", subject)
            if is_named and not _NEGATION.search(sentence[: verb.start()]):
                return True
    return False


def asks_for_script(request: str) -> bool:
    """Return whether code that runs at the end of a file is wanted, and so is no mere example."""
    return any(
        _SCRIPT.search(sentence) and not _NEGATION.search(sentence) for sentence in _sentences(request)
    )


def _sentences(request: str) -> list[str]:
    text = request[:_MAX_READ].partition("<attachment ")[0]
    return [sentence.strip() for sentence in re.split(r"(?<=[.!?])\s+|\n+", text) if sentence.strip()]
