"""Compares a signature with a released one."""

import dataclasses
import inspect
from inspect import Parameter
from unittest.mock import ANY

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def breaks(released, function):
    """Lists the ways in which a call written for the released parameters could now fail or differ."""
    old = inspect.signature(eval(f"(lambda {released}: None)", {"ANY": ANY})).parameters
    new = _parameters(function)
    positional, problems = [each for each in new.values() if each.kind in _POSITIONAL], []
    for at, was in enumerate(old.values()):
        unnamed = was.name.startswith("_")
        now = next(iter(positional[at:]), None) if unnamed else new.get(was.name)
        if now is None or (now.kind is Parameter.POSITIONAL_ONLY and not unnamed):
            problems.append(f"{was.name} is gone")
            continue
        del new[now.name]
        if was.kind in _POSITIONAL and positional[at : at + 1] != [now]:
            problems.append(f"{was.name} has moved")
        if was.default is not Parameter.empty and was.default != now.default:
            problems.append(f"{was.name} has another default")
    required = [
        each for each in new.values() if each.default is Parameter.empty and each.kind not in _VARIADIC
    ]
    return problems + [f"{each.name} is new and required" for each in required]


def _parameters(function):
    parameters = {
        name: each for name, each in inspect.signature(function).parameters.items() if name != "self"
    }
    for field in dataclasses.fields(function) if dataclasses.is_dataclass(function) else ():
        if field.init and field.default_factory is not dataclasses.MISSING:
            parameters[field.name] = parameters[field.name].replace(default=field.default_factory())
    return parameters
