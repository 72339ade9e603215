"""Treating a failed analysis as an unreadable statement, so that it never stops capture or crashes an undo."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def on_failure(worst: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """If the function raises, `worst` answers for the same arguments. Not for I/O, whose errors would be lost."""

    def guard(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return function(*args, **kwargs)
            except Exception:
                answer: T = worst(*args, **kwargs)
                return answer

        return guarded

    return guard
