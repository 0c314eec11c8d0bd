"""Keeps secrets' values out of what is shown, journalled or sent."""

import json
import re
from collections.abc import Mapping

_SHORTEST = 8
_LONGEST_WORD = 15
_WORDS = re.compile(r"[A-Z]?[a-z]+(?:[ _-][A-Z]?[a-z]+)*|[A-Z]+")
_MASK = re.compile(r"\[masked:[^\]\s]+\]")


class Masker:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` holds each value under the name that its mask will show."""
        self._values = {
            f"[masked:{name}]": value.strip()
            for name, value in secrets.items()
            if _is_maskable(value.strip())
        }
        self._masks = {form: mask for mask, value in self._values.items() for form in _forms(value)}
        longest_first = sorted(self._masks, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if self._masks else None

    def mask(self, text: str) -> str:
        if self._pattern is None or len(text) < _SHORTEST:
            return text
        return self._pattern.sub(lambda match: self._masks[match[0]], text)

    def unmask(self, text: str) -> str:
        """For the user's own settings as a journal holds them, never for the model's text."""
        return _MASK.sub(lambda match: self._values.get(match[0], match[0]), text)

    def mask_in(self, text: str) -> str | None:
        return next((mask for mask in _MASK.findall(text) if mask in self._values), None)


def _is_maskable(value: str) -> bool:
    """A password such as `postgres` would blot out ordinary words, and give itself away by that."""
    return len(value) >= _SHORTEST and not (len(value) <= _LONGEST_WORD and _WORDS.fullmatch(value))


def _forms(value: str) -> set[str]:
    """As it is, as JSON holds it, and line by line, since output may be cut or have other line ends."""
    lines = {
        line.strip()
        for line in value.splitlines()
        if len(line.strip()) > _LONGEST_WORD and not line.startswith("-----")
    }
    return {value, json.dumps(value)[1:-1], *lines}
