"""Keep the values of secrets out of what is shown, journalled or sent."""

import json
import re
from collections.abc import Mapping

_MIN_SECRET_LENGTH = 8
_MAX_WORD_LENGTH = 15
_WORDS = re.compile(r"[A-Z]?[a-z]+(?:[ _-][A-Z]?[a-z]+)*|[A-Z]+")
_MASK = re.compile(r"\[masked:[^\]\s]+\]")


class Masker:
    """Replaces each value in `secrets` with a mask that shows its name."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._values: dict[str, str] = {}
        self._masks: dict[str, str] = {}
        self.add(secrets)

    def add(self, secrets: Mapping[str, str]) -> None:
        """Mask these from now on too. A name's earlier values stay masked."""
        for name, value in secrets.items():
            if _is_maskable(value.strip()):
                self._values[f"[masked:{name}]"] = value.strip()
                self._masks |= dict.fromkeys(_forms(value.strip()), f"[masked:{name}]")
        longest_first = sorted(self._masks, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if self._masks else None

    def mask(self, text: str) -> str:
        """Return the text with every secret replaced by its mask."""
        if self._pattern is None or len(text) < _MIN_SECRET_LENGTH:
            return text
        return self._pattern.sub(lambda match: self._masks[match[0]], text)

    def unmask(self, text: str) -> str:
        """Put the secrets back into journalled settings. Never use this on text from the model."""
        return _MASK.sub(lambda match: self._values.get(match[0], match[0]), text)

    def mask_in(self, text: str) -> str | None:
        """Return the first mask of a known secret that the text contains."""
        return next((mask for mask in _MASK.findall(text) if mask in self._values), None)


def _is_maskable(value: str) -> bool:
    if len(value) < _MIN_SECRET_LENGTH:
        return False
    # Masking a password such as `postgres` would hide ordinary words, and so reveal the password.
    return len(value) > _MAX_WORD_LENGTH or not _WORDS.fullmatch(value)


def _forms(value: str) -> set[str]:
    """Return the value, its JSON form and its lines, since output may be cut or have other line ends."""
    lines = {
        line.strip()
        for line in value.splitlines()
        if len(line.strip()) > _MAX_WORD_LENGTH and not line.startswith("-----")
    }
    return {value, json.dumps(value)[1:-1], *lines}
