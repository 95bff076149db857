"""The base classes of tools, and the arguments of a call."""

from collections.abc import Callable, Coroutine, Mapping, MutableMapping
from dataclasses import dataclass
from functools import partial, wraps
from types import MappingProxyType
from typing import Any, Protocol

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.tools.errors import ToolError
from ragward.tools.running import Captured, blocking_result, on_thread


class ServiceProvider(Protocol):
    """Gives the service for a key, most often a type, or None. A dict is one."""

    def get(self, key: Any, /) -> Any: ...


@dataclass(init=False)
class ToolArguments:
    """`values` are the named arguments, and come from the model. `services` and `context` are the host's."""

    values: dict[str, Any]
    services: ServiceProvider | None
    context: MutableMapping[Any, Any]

    def __init__(
        self,
        values: Mapping[str, Any],
        services: ServiceProvider | None = None,
        context: MutableMapping[Any, Any] | None = None,
    ) -> None:
        if not isinstance(values, Mapping):
            raise InvalidInputError(f"a tool's arguments must be a mapping, not {type(values).__name__}")
        self.values, self.services, self.context = dict(values), services, {} if context is None else context


class Tool:
    """Something that a model can call. A subclass gives a `name`, and `invoke`, `ainvoke` or both.

    A class that defines one of the two gets the other from it, so neither can bypass an override. Both take
    a plain mapping too, and an override always receives `ToolArguments`.
    """

    name: str
    description: str = ""
    schema: Mapping[str, Any] = MappingProxyType({"type": "object", "properties": {}})
    properties: Mapping[str, Any] = MappingProxyType({})  # the host's data; no model sees it
    needs_approval: bool = False  # a loop then pauses before each call, for the host to decide

    def invoke(self, arguments: ToolArguments | Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define invoke or ainvoke")

    async def ainvoke(self, arguments: ToolArguments | Any) -> Any:
        return await on_thread(partial(self.invoke, arguments))

    def check_arguments(self, values: Mapping[str, Any]) -> None:
        """Raises `ToolError` for arguments that cannot run as written, before anyone is asked to approve."""
        refuse_unknown_arguments(self, values)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & {"invoke", "ainvoke"})
        for name, method in _paired(nearest.get("invoke"), nearest.get("ainvoke")).items():
            setattr(cls, name, method)


def refuse_unknown_arguments(tool: Tool, values: Mapping[str, Any]) -> None:
    """Raises `ToolError` for an argument that the schema neither names nor allows. A null is no argument."""
    if tool.schema.get("additionalProperties", False) is not False:
        return
    known = tool.schema.get("properties", {})
    for name, value in values.items():
        if name not in known and value is not None:
            takes = ", ".join(known) or "none"
            raise ToolError(f"{tool.name} has no argument {show(name)}; it takes {takes}")


def _paired(blocking: Any, awaitable: Any) -> dict[str, Callable[..., Any]]:
    if getattr(blocking, "is_paired", False):  # inherited whole
        return {}

    @wraps(blocking or Tool.invoke)
    def invoke(self: Tool, arguments: Any) -> Any:
        return blocking_result((blocking or awaitable)(self, _coerced(arguments)))

    # Not `async def`: the tenant is the one where the call is written, not where it is awaited.
    @wraps(awaitable or Tool.ainvoke)
    def ainvoke(self: Tool, arguments: Any) -> Coroutine[Any, Any, Any]:
        if awaitable:
            return Captured().run(partial(awaitable, self, _coerced(arguments)))
        return Captured().run(partial(on_thread, partial(invoke, self, arguments)))

    vars(invoke)["is_paired"] = True
    return {"invoke": invoke, "ainvoke": ainvoke}


def _coerced(arguments: Any) -> ToolArguments:
    return arguments if isinstance(arguments, ToolArguments) else ToolArguments(arguments)


class DelegatingTool(Tool):
    """Forwards everything to `inner`, except what a subclass overrides. `properties` add to its own.

    `needs_approval` can add the need for approval, and never removes it.
    """

    def __init__(
        self, inner: Tool, *, properties: Mapping[str, Any] | None = None, needs_approval: bool = False
    ) -> None:
        self.inner = inner
        if needs_approval or getattr(inner, "needs_approval", False):
            self.needs_approval = True
        for name in ("name", "description", "schema", "properties"):
            if getattr(type(self), name, None) is getattr(Tool, name, None) and name not in vars(self):
                setattr(self, name, getattr(inner, name))
        if properties:
            self.properties = MappingProxyType({**self.properties, **properties})

    def check_arguments(self, values: Mapping[str, Any]) -> None:
        super().check_arguments(values)
        if type(self).invoke is DelegatingTool.invoke:  # an override may pass on other arguments
            self.inner.check_arguments(values)

    def invoke(self, arguments: ToolArguments | Any) -> Any:
        return self.inner.invoke(arguments)

    async def ainvoke(self, arguments: ToolArguments | Any) -> Any:
        return await self.inner.ainvoke(arguments)
