"""Rules that a setting declares in `Annotated[...]`. One on a table holds for everything in it."""

from dataclasses import dataclass


class Marker:
    pass


class NeedsTrust(Marker):
    """An untrusted project may not set it."""


@dataclass(frozen=True)
class TightenOnly(Marker):
    """An untrusted project may not loosen it.

    With `order` (tightest first) it may not go past the user's value, or else the default.
    Without, it is a cap: it may not go above one that the user has set.
    """

    order: tuple[object, ...] = ()


class NamesModel(Marker):
    """It holds PROVIDER/NAME. An untrusted project may choose the name, but not where the work goes."""


class AddsUp(Marker):
    """A list to which each layer adds, so that none can take an item away."""


class Secret(Marker):
    """Never taken from the command line, shown or journalled."""


class PerProvider(Marker):
    """A resumed session forgets it when the model's provider changes."""


class PerModel(Marker):
    """It is forgotten when a resumed session names another model."""


class FixedInSession(Marker):
    """The project's config, which the model can edit, counts only on a session's first turn."""


@dataclass(frozen=True)
class ShortVariable(Marker):
    """A second, shorter name in the environment."""

    name: str
