"""Spares the garbage collector the objects that live as long as the server does."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_frozen() -> Iterator[None]:
    """Pauses the garbage collector in the block, and then exempts all existing objects from collection."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
