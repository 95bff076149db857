"""Tools made from functions."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from types import MappingProxyType, SimpleNamespace
from typing import Any, TypedDict, Unpack, get_type_hints, overload

import docstring_parser

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.tools.base import Tool, ToolArguments
from ragward.tools.binding import Bindings, BindParameter, decoded
from ragward.tools.chat import check_tool_name
from ragward.tools.errors import ToolError
from ragward.tools.running import awaited, blocking_result, on_thread
from ragward.tools.schemas import unknown_fields

Function = Callable[..., Any]


class Settings(TypedDict, total=False):
    name: str | None
    description: str | None
    properties: Mapping[str, Any] | None
    bind_parameter: BindParameter | None
    target_factory: Callable[[ToolArguments], Any] | None
    needs_approval: bool


@overload
def tool(function: Function, **settings: Unpack[Settings]) -> Tool: ...
@overload
def tool(**settings: Unpack[Settings]) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, **settings: Unpack[Settings]) -> Tool | Callable[[Function], Tool]:
    """Makes a tool from the signature and docstring of a sync or async function. It is also a decorator.

    `bind_parameter` is asked once about each parameter, and may return a function of the `ToolArguments`
    that gives its value in each call. `target_factory` makes the `self` of an unbound method for each call,
    which is closed afterwards. With `needs_approval`, a loop pauses before each call for the host to decide.
    """
    return partial(_FunctionTool, **settings) if function is None else _FunctionTool(function, **settings)


class _FunctionTool(Tool):
    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        properties: Mapping[str, Any] | None = None,
        bind_parameter: BindParameter | None = None,
        target_factory: Callable[[ToolArguments], Any] | None = None,
        needs_approval: bool = False,
    ) -> None:
        if not callable(function):
            raise InvalidInputError(f"a tool is made from a function, not {type(function).__name__}")
        source = function.func if isinstance(function, partial) else function
        body = source if inspect.isroutine(source) else type(source).__call__
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise InvalidInputError("a generator would run only after its call has ended; return a list")
        docstring = docstring_parser.parse(inspect.getdoc(source) or inspect.getdoc(body) or "")
        own_name = re.sub(r"[^\w-]+", "", getattr(source, "__name__", type(source).__name__))
        self.name = check_tool_name(own_name if name is None else name)
        self.description = (docstring.description or "").strip() if description is None else description
        self.properties, self.needs_approval = MappingProxyType(dict(properties or {})), bool(needs_approval)
        self._function, self._target_factory = function, target_factory
        self._is_async = inspect.iscoroutinefunction(body)
        self._parameters = _parameters(function, body, target_factory is not None)
        described = {each.arg_name: each.description for each in docstring.params if each.description}
        self._bindings = Bindings(self._parameters, bind_parameter, described)
        self.schema = self._bindings.schema

    def check_arguments(self, values: Mapping[str, Any]) -> None:
        super().check_arguments(values)
        self._bindings.validated(dict(values))
        for name, value in values.items():
            own = self.schema["properties"].get(name, True)
            for unknown in unknown_fields(decoded(value), own, self.schema.get("$defs", {})):
                raise ToolError(f"the argument {name} has no field {show(unknown)}")

    def invoke(self, arguments: ToolArguments) -> Any:
        if self._is_async:  # a target is made, used and closed in one event loop
            return blocking_result(self.ainvoke(arguments))
        targets = self._targets(blocking_result(self._make_target(arguments)))
        try:
            return blocking_result(self._call(targets, arguments))
        finally:
            blocking_result(self._close(targets))

    async def ainvoke(self, arguments: ToolArguments) -> Any:
        if not self._is_async:  # or on one thread
            return await on_thread(partial(self.invoke, arguments))
        targets = self._targets(await awaited(self._make_target(arguments)))
        try:
            return await self._call(targets, arguments)
        finally:
            await awaited(self._close(targets))

    def _make_target(self, arguments: ToolArguments) -> Any:
        return None if self._target_factory is None else self._target_factory(arguments)

    def _targets(self, target: Any) -> list[Any]:
        if target is None and self._target_factory is not None:
            raise InvalidInputError(f"the target_factory of {self.name} returned None")
        return [] if target is None else [target]

    def _call(self, targets: list[Any], arguments: ToolArguments) -> Any:
        values = self._bindings.values(arguments)
        leading = [values.pop(each.name) for each in self._parameters if each.kind is each.POSITIONAL_ONLY]
        return self._function(*targets, *leading, **values)

    def _close(self, targets: list[Any]) -> Any:
        names = ("aclose", "close") if self._is_async else ("close", "aclose")
        closers = [getattr(target, name) for target in targets for name in names if hasattr(target, name)]
        return closers[0]() if closers else None


def _parameters(function: Function, body: Function, has_target: bool) -> list[Parameter]:
    """Returns the parameters that need a value, with resolved types, less those that a `partial` fixes."""
    parameters = list(inspect.signature(function).parameters.values())
    if has_target:
        if inspect.ismethod(body) or not parameters or parameters[0].kind > Parameter.POSITIONAL_OR_KEYWORD:
            raise InvalidInputError("target_factory needs a method taken from its class, as in Class.method")
        del parameters[0]
    elif parameters and parameters[0].name == "self":
        raise InvalidInputError("take the method from an object, or give a target_factory that makes one")
    fixed = function.keywords if isinstance(function, partial) else {}
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    parameters = [each for each in parameters if each.kind not in variadic and each.name not in fixed]
    written = {each.name: Any if each.annotation is each.empty else each.annotation for each in parameters}
    namespace = getattr(inspect.unwrap(body), "__globals__", {})
    try:
        types = get_type_hints(SimpleNamespace(__annotations__=written), namespace, include_extras=True)
    except NameError as error:
        raise InvalidInputError(f"the types of a tool's parameters must be in its module: {error}") from error
    return [each.replace(annotation=types[each.name]) for each in parameters]
