"""Runs the lines of docs/frameworks.md. As a program, it reads its settings from standard input."""

import ast
import asyncio
import inspect
import json
import re
import sys
from pathlib import Path

from frameworks import models

PAGE = Path(__file__).resolve().parents[4] / "docs" / "frameworks.md"
HEADINGS = {
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI",
    "openai_agents": "OpenAI Agents SDK",
}


def lines_under(heading):
    return re.search(rf"^## {heading}\n.*?```python\n(.*?)```", PAGE.read_text(), re.S | re.M)[1]


def execute(heading, names):
    code = compile(lines_under(heading), heading, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    running = eval(code, names)
    if inspect.iscoroutine(running):
        asyncio.run(running)


def play(framework, script, shown, **settings):
    """Returns what the lines print: the held calls, or the results that the model got."""
    printed = []
    model = getattr(models, framework)(script, shown)
    names = {"model": model, "print": printed.append, **settings}
    execute("Setup", names)
    with names["runtime"]:
        execute(HEADINGS[framework], names)
    (output,) = printed
    return json.loads(output) if isinstance(output, str) else output


if __name__ == "__main__":
    print(json.dumps(play(shown={}, **json.load(sys.stdin))))
