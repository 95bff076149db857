"""Tools, and each way in which the host's data reaches one."""

import asyncio
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import date
from functools import partial, wraps
from typing import Annotated, Literal, Optional

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

import ragward as rw
from ragward.model.context import current_context
from ragward.tools import (
    CancellationToken,
    DelegatingTool,
    Inject,
    ServiceProvider,
    Tool,
    ToolArguments,
    ToolError,
    cancellable,
    tool,
)


class Database:
    pass


class Place(BaseModel):
    city: str


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    if request.param == "invoke":
        return lambda made, arguments: made.invoke(arguments)
    return lambda made, arguments: asyncio.run(made.ainvoke(arguments))


def offered(made):
    return list(made.schema["properties"])


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def weather(city: str, unit: Literal["C", "F"] = "C", days: int = Field(1, ge=1, description="Ahead.")):
        """Get the weather.

        Args:
            city: Its English name.
            days: Loses to the field's own.
        """

    assert (weather.name, weather.description) == ("weather", "Get the weather.")
    assert weather.schema == {
        "type": "object",
        "required": ["city"],
        "properties": {
            "city": {"type": "string", "description": "Its English name."},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
            "days": {"type": "integer", "minimum": 1, "default": 1, "description": "Ahead."},
        },
    }


def test_arguments_are_converted_and_those_not_in_the_schema_ignored(run):
    @tool(name="plan", description="Plans.")
    def function(day: "date", /, place: Place, *more, _id=1, schema="s", model_config=2, **others):
        return day, place, more, _id, schema, model_config, others

    given = {"day": "2024-05-01", "place": {"city": "Oslo"}, "_id": 7, "parameter_3": "x", "more": [1]}
    assert (function.name, function.description) == ("plan", "Plans.")
    assert run(function, given) == (date(2024, 5, 1), Place(city="Oslo"), (), 7, "s", 2, {})


@pytest.mark.parametrize("given", [{}, {"days": "many"}, {"days": None}])
def test_invalid_arguments_are_named(run, given):
    @tool
    def forecast(days: int):
        pytest.fail("it ran")

    with pytest.raises(ToolError, match="invalid: days"):
        run(forecast, given)


def test_async_functions_objects_and_decorated_functions_are_tools(run):
    async def weather(city: "Literal['Oslo']"):
        await asyncio.sleep(0)
        return city, current_context().tenant

    class Weather:
        async def __call__(self, city: str):
            return await weather(city)

    with rw.context(tenant="acme"):
        for function in weather, Weather(), wraps(weather)(lambda **given: weather(**given)):
            assert run(tool(function), {"city": "Oslo"}) == ("Oslo", "acme")


def test_invoke_runs_an_async_function_even_inside_an_event_loop():
    async def tenant():
        await asyncio.sleep(0)
        return current_context().tenant

    async def main():
        with rw.context(tenant="acme"):
            return tool(tenant).invoke({})

    assert asyncio.run(main()) == "acme"


def test_ainvoke_keeps_off_the_event_loop_and_uses_the_tenant_where_it_is_written():
    with rw.context(tenant="acme"):
        pending = tool(lambda: (current_context().tenant, threading.current_thread())).ainvoke({})
    with rw.context(tenant="borealis"):
        tenant, thread = asyncio.run(pending)
    assert (tenant, thread is threading.current_thread()) == ("acme", False)


def test_a_stray_stop_iteration_is_an_error_and_no_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(asyncio.wait_for(tool(lambda: next(iter([]))).ainvoke({}), 10))


def test_what_a_closure_or_a_partial_holds_stays_the_hosts(run):
    unit = "C"
    made = tool(partial(lambda key, city, user: (key, city, user, unit), "k", user="ann"), name="weather")
    assert offered(made) == ["city"]
    assert run(made, {"city": "Oslo", "user": "eve", "key": "x", "unit": "F"}) == ("k", "Oslo", "ann", "C")


def test_properties_are_a_read_only_copy(run):
    given = {"unit": "C"}
    made = tool(lambda: made.properties["unit"], properties=given)
    given["unit"] = "F"
    assert run(made, {"unit": "K"}) == "C"
    with pytest.raises(TypeError):
        made.properties["unit"] = "F"


def test_typed_and_marked_parameters_are_the_hosts_alone(run):
    @tool
    def function(
        city: str,
        arguments: ToolArguments,
        services: ServiceProvider | None,
        token: "CancellationToken",
        by_type: Annotated[Database, Inject()],
        by_key: Annotated[str, Inject("user")],
        bare: Annotated[str, Inject] = "default",
        optional: Optional[Annotated[int, Inject()]] = None,  # noqa: UP045
        maybe: Annotated[Database | None, Inject()] = None,
    ):
        return arguments, services, token.cancelled, by_type, by_key, bare, optional, maybe

    services = {Database: (database := Database()), "user": "ann"}
    names = "city arguments services token by_type by_key bare optional maybe".split()  # noqa: SIM905
    given = ToolArguments(dict.fromkeys(names, "7"), services, {"trace": 1})
    assert offered(function) == ["city"]
    assert run(function, given) == (given, services, False, database, "ann", "default", None, database)


User = TypeAliasType("User", Annotated[str, Inject("user")])  # what `type User = ...` makes


@pytest.mark.parametrize("kind", [User, User | None])
def test_a_mark_behind_a_type_alias_is_honoured(run, kind):
    def function(user: kind):
        return user

    assert offered(tool(function)) == []
    assert run(tool(function), ToolArguments({"user": "eve"}, {"user": "ann"})) == "ann"


@pytest.mark.parametrize("kind", [list[User], dict[str, Annotated[str, Inject]]])
def test_a_mark_inside_a_type_is_refused_and_not_left_to_the_model(kind):
    def function(users: kind):
        pytest.fail("it ran")

    with pytest.raises(rw.InvalidInputError, match="whole parameter"):
        tool(function)


@pytest.mark.parametrize("kind", [ServiceProvider, Annotated[str, Inject("user")]])
def test_a_missing_service_is_an_error_and_never_taken_from_the_model(run, kind):
    def function(user: kind):
        pytest.fail("it ran")

    with pytest.raises(rw.InvalidInputError, match="user needs"):
        run(tool(function), {"user": "eve"})


def test_the_binding_hook_is_asked_once_and_its_binders_on_each_call(run):
    def bind(parameter):
        asked.append(parameter.name)
        return (lambda arguments: arguments.context.get("user")) if parameter.name == "user" else None

    asked = []
    made = tool(lambda city, user: (city, user), bind_parameter=bind)
    forged = {"city": "Oslo", "user": "eve"}
    assert [run(made, ToolArguments(forged, context={"user": name})) for name in ("ann", None)] == [
        ("Oslo", "ann"),
        ("Oslo", None),
    ]
    assert (asked, offered(made)) == (["city", "user"], ["city"])


def test_the_token_is_cancelled_with_its_block(run):
    def is_cancelled(token: CancellationToken):
        return token.cancelled

    with cancellable() as token:
        before = run(tool(is_cancelled), {})
        token.cancel()
        assert (before, run(tool(is_cancelled), {})) == (False, True)


class Station:
    def __init__(self, arguments):
        self.log = arguments.context["log"]
        self.log.append("open")

    def read(self, divisor: int):
        self.log.append("read")
        return 6 // divisor

    async def aread(self, divisor: int):
        return self.read(divisor)


class ClosingStation(Station):
    def close(self):
        self.log.append("close")


class AsyncClosingStation(Station):
    async def aclose(self):
        await asyncio.sleep(0)
        self.log.append("close")


@pytest.mark.parametrize("kind", [ClosingStation, AsyncClosingStation])
@pytest.mark.parametrize("method", [Station.read, Station.aread])
def test_a_target_is_made_for_each_call_and_closed_even_on_failure(run, kind, method):
    made, context = tool(method, target_factory=kind), {"log": []}
    assert offered(made) == ["divisor"]
    assert run(made, ToolArguments({"divisor": 2, "self": "x"}, context=context)) == 3
    for divisor, error in (0, ZeroDivisionError), ("x", ToolError):
        with pytest.raises(error):
            run(made, ToolArguments({"divisor": divisor}, context=context))
    assert context["log"] == ["open", "read", "close"] * 2 + ["open", "close"]


def test_a_fixed_target_is_never_closed_and_a_missing_one_is_an_error(run):
    station = ClosingStation(ToolArguments({}, context={"log": []}))
    assert (run(tool(station.read), {"divisor": 3}), station.log) == (2, ["open", "read"])
    with pytest.raises(rw.InvalidInputError, match="returned None"):
        run(tool(Station.read, target_factory=lambda _: None), {"divisor": 1})


def test_a_target_is_closed_when_its_call_is_cancelled():
    class Waiting(AsyncClosingStation):
        async def wait(self, token: CancellationToken):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.log.append(token.cancelled)

    async def main():
        made = tool(Waiting.wait, target_factory=Waiting)
        task = asyncio.create_task(made.ainvoke(ToolArguments({}, context={"log": log})))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), list(log)

    started, log = asyncio.Event(), []
    assert asyncio.run(main()) == (True, ["open", True, "close"])


def opaque(database: Database): ...
def unresolved(value: "Unknown"): ...  # noqa: F821
def marked_by_default(user: str = Inject()): ...


@pytest.mark.parametrize(
    ("function", "settings", "cause"),
    [
        ("weather", {}, "from a function"),
        (lambda: (yield), {}, "generator"),
        (opaque, {}, "JSON cannot hold"),
        (unresolved, {}, "Unknown"),
        (marked_by_default, {}, "Annotated"),
        (Station.read, {}, "target_factory"),
        (Database().__repr__, {"target_factory": Station}, "from its class"),
        (lambda: 1, {"name": "two words"}, "name is 1 to 64"),
        (lambda user: 1, {"bind_parameter": lambda _: ""}, "must return None or a function"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_when_it_is_made(function, settings, cause):
    with pytest.raises(rw.InvalidInputError, match=cause):
        tool(function, **settings)


class Blocking(Tool):
    def invoke(self, arguments):
        return arguments.values


class Awaitable(Tool):
    async def ainvoke(self, arguments):
        return arguments.values


@pytest.mark.parametrize("kind", [Blocking, Awaitable])
def test_a_subclass_writes_either_method_and_takes_a_plain_dict(run, kind):
    assert run(kind(), {"a": 1}) == {"a": 1}
    with pytest.raises(rw.InvalidInputError, match="mapping"):
        run(kind(), "a=1")


class AddsOne(DelegatingTool):
    def invoke(self, arguments):
        return super().invoke(replace(arguments, context={**arguments.context, "one": 1}))


class AddsTwo(DelegatingTool):
    async def ainvoke(self, arguments):
        return await super().ainvoke(replace(arguments, context={**arguments.context, "two": 2}))


class AddsBoth(AddsOne):
    async def ainvoke(self, arguments):
        arguments.context["two"] = 2
        return await super().ainvoke(arguments)


class Mixin:
    def invoke(self, arguments):
        arguments.context["one"] = 1
        return super().invoke(arguments)


class Mixed(Mixin, DelegatingTool):
    pass


@pytest.mark.parametrize(
    ("wrap", "keys"),
    [
        (DelegatingTool, set()),
        (AddsOne, {"one"}),
        (type("Heir", (AddsOne,), {}), {"one"}),
        (Mixed, {"one"}),
        (AddsTwo, {"two"}),
        (AddsBoth, {"one", "two"}),
        (lambda inner: AddsOne(AddsTwo(inner)), {"one", "two"}),
    ],
)
def test_no_way_of_calling_passes_by_a_wrappers_override(run, wrap, keys):
    def context_of(arguments: ToolArguments):
        return set(arguments.context)

    assert run(wrap(tool(context_of)), {}) == keys


def test_an_async_function_under_a_blocking_wrapper_stays_on_the_callers_event_loop():
    async def loop_of():
        return asyncio.get_running_loop()

    async def main():
        return await AddsOne(tool(loop_of)).ainvoke({}) is asyncio.get_running_loop()

    assert asyncio.run(main())


def test_a_wrapper_forwards_what_it_does_not_override():
    class Renamed(DelegatingTool):
        name = "forecast"

    inner = tool(lambda city: 1, name="weather", description="Rain?", properties={"a": 1, "b": 1})
    outer = Renamed(inner, properties={"b": 2})
    assert (outer.name, outer.description, outer.schema) == ("forecast", "Rain?", inner.schema)
    assert (DelegatingTool(inner).name, outer.properties) == ("weather", {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("module", "absent"), [("ragward", {"pydantic"}), ("ragward.tools", {"numba", "numpy", "openai", "mcp"})]
)
def test_importing_loads_nothing_that_is_not_needed_yet(module, absent):
    script = f"import sys, {module}; print({absent} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
