"""Compares a backend's tools with those that the bundle declares for it."""

import difflib
from collections.abc import Iterable, Iterator, Sequence

from .._backend import Backend
from .._io import Io
from .._json import from_json
from ._accepted import Accepted
from ._compare import compare_arguments


class VerifyError(Exception):
    """The backend's tools and the bundle differ. `differences` has a line for each difference."""

    def __init__(self, differences: Sequence[str]) -> None:
        super().__init__(differences)
        self.differences = list(differences)

    def __str__(self) -> str:
        return "\n".join(["The tools differ from the bundle:", *self.differences])


async def verify(
    io: Io,
    backend: Backend,
    tools: list[tuple[str, Accepted]],
    hooked: set[str],
    allow_unguarded: bool,
) -> None:
    schemas = {tool.name: tool.input_schema_json for tool in await backend.declared_tools(io)}
    differences = list(_differences(tools, schemas))
    # Facts under a misspelt name would never be sent, and a `forbid` may depend on them.
    for name in sorted(hooked - schemas.keys()):
        differences.append(f"{name}: it has a callback, but {_no_such_tool(name, schemas)}")
    if not allow_unguarded:
        unguarded = sorted(schemas.keys() - {name for name, _ in tools})
        differences += [f"{name}: the bundle has it, but nothing guards it" for name in unguarded]
    if differences:
        raise VerifyError(list(dict.fromkeys(differences)))


def _differences(tools: Iterable[tuple[str, Accepted]], schemas: dict[str, str]) -> Iterator[str]:
    for name, accepted in tools:
        if name in schemas:
            for difference in compare_arguments(from_json(schemas[name]), accepted):
                yield f"{name}: {difference}"
        else:
            yield f"{name}: {_no_such_tool(name, schemas)}"


def _no_such_tool(name: str, declared: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, declared, n=1)
    hint = f"; did you mean {close[0]}?" if close else ""
    return f"the bundle has no such tool{hint}"
