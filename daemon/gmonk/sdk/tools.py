"""`@gmonk.tool`: record a function's calls as external effects."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from gmonk.errors import UsageError
from gmonk.sdk.scope import current_tag

P = ParamSpec("P")
R = TypeVar("R")


def tool(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """In a run, store the intent before each call and its result after. Outside a run, only call.

    If the intent cannot be stored, GmonkError is raised and the function is not called.
    """
    if not isinstance(name, str) or not name:
        raise UsageError('A tool needs a name, as in @gmonk.tool("billing.charge").')

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"Tool {name} is a generator, so it has no result to record. Make it return one.")
        signature = inspect.signature(function)

        def named_arguments(*args: Any, **kwargs: Any) -> dict[str, Any]:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            named = {key: value for key, value in bound.arguments.items() if key not in ("self", "cls")}
            for parameter in signature.parameters.values():
                if parameter.kind is parameter.VAR_KEYWORD:
                    named.update(named.pop(parameter.name))
            return named

        wrap = _recorded_async if inspect.iscoroutinefunction(function) else _recorded
        return cast(Callable[P, R], functools.wraps(function)(wrap(name, function, named_arguments)))

    return decorate


def _recorded(name: str, function: Callable[..., Any], named: Callable[..., Any]) -> Callable[..., Any]:
    from gmonk.sdk.recording import record_intent

    def call(*args: Any, **kwargs: Any) -> Any:
        if (tag := current_tag()) is None:
            return function(*args, **kwargs)
        intent = record_intent(tag, name, named(*args, **kwargs))
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            intent.failed(f"{type(error).__name__}: {error}")
            raise
        intent.returned(result)
        return result

    return call


def _recorded_async(name: str, function: Callable[..., Any], named: Callable[..., Any]) -> Callable[..., Any]:
    from asyncio import to_thread

    from gmonk.sdk.recording import record_intent

    async def call(*args: Any, **kwargs: Any) -> Any:
        if (tag := current_tag()) is None:
            return await function(*args, **kwargs)
        intent = await to_thread(record_intent, tag, name, named(*args, **kwargs))
        try:
            result = await function(*args, **kwargs)
        except Exception as error:
            await to_thread(intent.failed, f"{type(error).__name__}: {error}")
            raise
        await to_thread(intent.returned, result)
        return result

    return call
