"""The flags with which the operator of `ragward serve` chooses a chat model, and how models search.

Their variables differ from those of `ragward ask`, so that a shell set up for that opens no route.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeGuard

from typer import Option

from ragward.cli import flags
from ragward.cli.settings import Settings
from ragward.cli.token_flags import option
from ragward.model.errors import InvalidInputError

if TYPE_CHECKING:
    from ragward.server import AnswerOptions

_SEARCH_SETTINGS = ("mode", "max_per_document", "neighbours")
_SETTINGS = ("max_history_characters", "max_rounds", *_SEARCH_SETTINGS)
_WITH = "Each served collection to search with the route's own."

Url = Annotated[
    str | None, option("answer-url", "URL", "An OpenAI-protocol endpoint, for the route `answer`.")
]
Model = Annotated[str | None, option("answer-model", "NAME", "A model there that can call tools.")]
Provider = Annotated[str, option("answer-provider", "ID", "Selects each tenant's key.")]
NoApiKey = Annotated[bool, Option("--answer-no-api-key", help="For a loopback endpoint that takes none.")]
Instructions = Annotated[
    Path | None, option("answer-instructions", "FILE", "Replaces the model's.", exists=True, dir_okay=False)
]
Parameter = Annotated[
    list[str] | None, option("answer-parameter", "K=V", "Such as max_tokens=1000. V may be JSON.")
]
Setting = Annotated[list[str] | None, option("answer-setting", "K=V", f"One of {', '.join(_SETTINGS)}.")]
FilterKey = Annotated[
    list[str] | None, option("answer-filter-key", "K", "Let the model narrow by this metadata.")
]
With = Annotated[list[str] | None, option("answer-with", "NAME", _WITH)]
McpSetting = Annotated[
    list[str] | None, option("mcp-setting", "K=V", f"One of {', '.join(_SEARCH_SETTINGS)}.")
]
McpWith = Annotated[list[str] | None, option("mcp-with", "NAME", _WITH)]


@dataclass(frozen=True)
class Chat:
    """What the flags say. It can be pickled, so that each worker makes its own client."""

    url: str
    model: str
    provider: str
    needs_key: bool
    options: dict[str, Any]

    def answer_options(self, settings: Settings) -> "AnswerOptions":
        from ragward.cli.resolvers import credentials_of
        from ragward.server import AnswerOptions
        from ragward.tools import OpenAIChat

        chat = OpenAIChat(
            self.model,
            base_url=self.url,
            credentials=credentials_of(settings) if self.needs_key else None,
            provider_id=self.provider,
            require_api_key=self.needs_key,
        )
        return AnswerOptions(chat, **self.options)


def chat_of(
    url: str | None,
    model: str | None,
    provider: str,
    no_api_key: bool,
    instructions: Path | None,
    parameters: list[str] | None,
    settings: list[str] | None,
    filter_keys: list[str] | None,
    with_collections: list[str] | None,
) -> Chat | None:
    if url is None or model is None:
        if any((url, model, no_api_key, instructions, parameters, settings, filter_keys, with_collections)):
            raise InvalidInputError("the route `answer` needs both --answer-url and --answer-model")
        return None
    options = settings_of(settings, "--answer-setting", _SETTINGS)
    options["parameters"] = {
        key: flags.from_json(f"--answer-parameter {key}", value) if _is_nested(value) else value
        for key, value in flags.metadata_of(parameters or [], "--answer-parameter").items()
    }
    options["filter_keys"], options["with_collections"] = filter_keys or (), with_collections or ()
    if instructions is not None:
        options["instructions"] = instructions.read_text("utf-8-sig", "replace")
    return Chat(url, model, provider, not no_api_key, options)


def settings_of(
    pairs: list[str] | None, flag: str, names: tuple[str, ...] = _SEARCH_SETTINGS
) -> dict[str, Any]:
    settings: dict[str, Any] = flags.metadata_of(pairs or [], flag)
    if settings.keys() - names:
        raise InvalidInputError(f"{flag} takes {', '.join(names)}")
    return settings


def _is_nested(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and value.startswith(("{", "["))
