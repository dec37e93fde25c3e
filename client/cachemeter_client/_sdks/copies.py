"""Copies of clients that have no `copy` method."""

from typing import Any


def original_of(client: Any) -> Any:
    return getattr(type(client), "unmetered", client)


def sharing_copy(client: Any, **replaced: Any) -> Any:
    """A copy that shares the client's connections, with some of its attributes replaced.

    Some clients close their connections when they are let go. So the copy keeps the original, and closes nothing.
    """
    attributes = {name: staticmethod(value) for name, value in replaced.items()}
    attributes |= {"unmetered": client, "__del__": staticmethod(lambda: None)}
    copy: Any = object.__new__(type(type(client).__name__, (type(client),), attributes))
    vars(copy).update({name: value for name, value in vars(client).items() if name not in replaced})
    return copy
