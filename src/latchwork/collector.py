"""Imports make many objects and no garbage, so the garbage collector is held back while they last."""

import gc

_USUAL = gc.get_threshold()


def hold_back() -> None:
    gc.set_threshold(150_000)


def resume() -> None:
    """Each request leaves its body in a cycle, so a run that goes on must collect as usual."""
    if gc.get_threshold() != _USUAL:
        gc.freeze()
        gc.set_threshold(*_USUAL)
