"""Decides where each parameter of a function gets its value: from the host, or else from the model."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, NoReturn, Union, get_args, get_origin

from pydantic import Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json

from ragward.model.context import CancellationToken
from ragward.model.errors import InvalidInputError
from ragward.tools.base import ServiceProvider, ToolArguments
from ragward.tools.errors import ToolError, describe_errors
from ragward.tools.running import current_cancellation

Binder = Callable[[ToolArguments], Any]
BindParameter = Callable[[Parameter], Binder | None]


@dataclass(frozen=True)
class Inject:
    """`Annotated[Database, Inject()]` takes a parameter from the services, by its type or by `key`."""

    key: Any = None

    @staticmethod
    def __get_pydantic_core_schema__(*_: object) -> NoReturn:
        """Refuses a mark that reaches the validator, since the model would then fill that value."""
        raise InvalidInputError("Inject must mark a whole parameter, not a part of its type")


class Bindings:
    """Builds a function's JSON Schema, and fills its parameters for each call.

    A parameter that the host supplies is in neither the schema nor the validator, so no model can fill it.
    """

    def __init__(
        self, parameters: Iterable[Parameter], hook: BindParameter | None, descriptions: Mapping[str, str]
    ) -> None:
        self._binders: dict[str, Binder] = {}
        self._names: dict[str, str] = {}  # by field: pydantic reserves names such as `schema` and `_id`
        fields: dict[str, Any] = {}
        for position, parameter in enumerate(parameters):
            if binder := _binder(parameter, hook):
                self._binders[parameter.name] = binder
                continue
            self._names[field := f"parameter_{position}"] = parameter.name
            labels = Field(alias=parameter.name)
            default = ... if parameter.default is Parameter.empty else parameter.default
            fields[field] = Annotated[parameter.annotation, labels], default
        try:
            self._model = create_model("arguments", **fields)
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            raise InvalidInputError(
                f"one of the parameters {', '.join(self._names.values())} has a type that JSON cannot hold; "
                "supply it from the host, with Inject or bind_parameter"
            ) from error
        del self.schema["title"]
        for name in self.schema["properties"].keys() & descriptions.keys():
            self.schema["properties"][name].setdefault("description", descriptions[name])

    def values(self, arguments: ToolArguments) -> dict[str, Any]:
        """Returns a value for each parameter. Named arguments that are not in the schema are ignored."""
        stated = self.validated(arguments.values)
        supplied = {name: binder(arguments) for name, binder in self._binders.items()}
        return {name: getattr(stated, field) for field, name in self._names.items()} | supplied

    def validated(self, values: dict[str, Any]) -> Any:
        """Models send objects and lists as JSON text. Only a refused value is decoded, so strings stay."""
        try:
            return self._model.model_validate(values)
        except ValidationError as error:
            refused = {str(fault["loc"][0]) for fault in error.errors() if fault["loc"]} & values.keys()
        try:
            return self._model.model_validate(values | {name: decoded(values[name]) for name in refused})
        except ValidationError as error:
            raise ToolError(f"the arguments are invalid: {describe_errors(error)}") from error


def decoded(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(value.encode(), allow_inf_nan=False)
    return value


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _binder(parameter: Parameter, hook: BindParameter | None) -> Binder | None:
    kind, marks = _unwrapped(parameter.annotation)
    if kind is CancellationToken:
        return lambda _: current_cancellation()
    if hook and (binder := hook(parameter)) is not None:
        if not callable(binder):
            raise InvalidInputError(
                f"for {parameter.name}, bind_parameter must return None or a function of the ToolArguments"
            )
        return binder
    if mark := next(filter(_is_inject, marks), None):
        return partial(_service, parameter, kind if mark.key is None else mark.key)
    if _is_inject(parameter.default):
        raise InvalidInputError(f"write `{parameter.name}: Annotated[..., Inject()]`; Inject is no default")
    if kind is ToolArguments:
        return lambda arguments: arguments
    if ServiceProvider in getattr(kind, "__mro__", ()):
        return lambda arguments: _or_default(parameter, arguments.services, "a service provider")
    return None


def _is_inject(mark: object) -> bool:
    return mark is Inject or isinstance(mark, Inject)


def _unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """Returns the type without aliases, `Annotated` and `| None`, and the marks that were on it."""
    if type(annotation).__name__ == "TypeAliasType":  # of `typing` or of `typing_extensions`
        return _unwrapped(annotation.__value__)
    if get_origin(annotation) is Annotated:
        kind, marks = _unwrapped(annotation.__origin__)
        return kind, [*marks, *annotation.__metadata__]
    if get_origin(annotation) in (Union, UnionType):
        members = [_unwrapped(member) for member in get_args(annotation) if member is not NoneType]
        return members[0][0] if len(members) == 1 else annotation, [m for _, marks in members for m in marks]
    return annotation, []


def _service(parameter: Parameter, key: Any, arguments: ToolArguments) -> Any:
    found = None if arguments.services is None else arguments.services.get(key)
    return _or_default(parameter, found, f"the service {key!r}")


def _or_default(parameter: Parameter, value: Any, what: str) -> Any:
    if value is None and parameter.default is Parameter.empty:
        raise InvalidInputError(f"the parameter {parameter.name} needs {what}; pass `services` that have it")
    return parameter.default if value is None else value
