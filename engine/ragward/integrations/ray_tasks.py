"""Runs items of a job on Ray workers. An item may run twice, so its writes must be idempotent."""

import atexit
import os
import secrets
import site
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context, copy_context
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from ragward.model.errors import RagError
from ragward.model.extras import needs_extra

Opened = TypeVar("Opened")
Item = TypeVar("Item")
Result = TypeVar("Result")

_PAUSES_SECONDS = (0.5, 2, 8)
_QUIET: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray keeps the first that it reads
_held: dict[str, tuple[ExitStack, Context, Any]] = {}  # what this worker has open, for its latest job


def on_worker(
    job: str, open: Callable[[], AbstractContextManager[Opened]], work: Callable[[Opened], Result]
) -> Result:
    """Opens once for each job and process, since loading a model is slow. Retries what may succeed later."""
    for pause in _PAUSES_SECONDS:
        try:
            return _attempt(job, open, work)
        except RagError as error:
            if not error.retryable:
                raise
        time.sleep(pause)
    return _attempt(job, open, work)


def _attempt(
    job: str, open: Callable[[], AbstractContextManager[Opened]], work: Callable[[Opened], Result]
) -> Result:
    if job not in _held:
        _close()
        stack, variables = ExitStack(), copy_context()  # a tenant that `open` sets stays with this job
        _held[job] = stack, variables, variables.run(stack.enter_context, open())
    _, variables, opened = _held[job]
    return variables.run(work, opened)


@atexit.register
def _close() -> None:
    while _held:
        stack, variables, _ = _held.popitem()[1]
        variables.run(stack.close)


def run_all(
    open: Callable[[], AbstractContextManager[Opened]],
    work: Callable[[Opened, Item], Result],
    items: Sequence[Item],
) -> Generator[tuple[int, Result]]:
    """Each item's position and result, as it ends. Ray runs an item again if its worker dies."""
    import ray

    job = uuid4().hex

    def run(item: Item) -> Result | RagError:
        try:
            return on_worker(job, open, lambda opened: work(opened, item))
        except RagError as error:  # returned, since Ray would wrap it in a traceback
            return error

    task = ray.remote(run)
    pending = {task.remote(item): position for position, item in enumerate(items)}
    try:
        while pending:
            [ended], _ = ray.wait(list(pending))
            if isinstance(result := ray.get(ended), RagError):
                raise result
            yield pending.pop(ended), result
    except ray.exceptions.RayError as error:
        raise RagError(f"a Ray worker failed; run again to resume: {error}", retryable=True) from error
    finally:
        for reference in pending:
            ray.cancel(reference)


@contextmanager
def cluster(**local_options: Any) -> Iterator[int]:
    """Yields the number of CPUs: of the Ray that this process has joined, else of RAY_ADDRESS, else local."""
    # Without the first, which Ray reads on import, a local Ray would run anyone's code on every interface.
    is_local = not os.environ.get("RAY_ADDRESS")
    private = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with ExitStack() as stack:
        stack.enter_context(_variables(private if is_local else {}))
        with needs_extra("ray"):
            import ray
            from ray._private import ray_constants
        if not ray.is_initialized():
            if is_local and ray_constants.ENABLE_RAY_CLUSTER:
                raise RagError("Ray was imported too early to be bound to loopback; call ray.init yourself")
            if is_local:
                stack.enter_context(_local_ray(local_options))
            else:
                stack.callback(ray.shutdown)
                ray.init(**_QUIET)
        yield max(int(ray.cluster_resources().get("CPU", 1)), 1)


@contextmanager
def _local_ray(options: dict[str, Any]) -> Iterator[None]:
    import ray

    # Even with reporting off, Ray asks the metadata addresses of three clouds where it runs, unless its
    # home holds a cluster configuration. The workers get the real home back, so they would not find a
    # token that Ray left in this one. With TPUs it would ask too.
    runtime = {**options.pop("runtime_env", {}), "env_vars": {"HOME": os.path.expanduser("~")}}  # noqa: PTH111
    options = {**_QUIET, "include_dashboard": False, "resources": {"TPU": 0}, **options}
    with tempfile.TemporaryDirectory() as home, _variables({"RAY_AUTH_TOKEN": _TOKEN}):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with _variables({"PYTHONUSERBASE": site.getuserbase(), "HOME": home}):
                ray.init("local", runtime_env=runtime, **options)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
