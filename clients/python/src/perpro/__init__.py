"""The client of perpro.

`Guard` is for tool backends, `Agent` for agent runtimes, and `perpro.mcp` for MCP servers.
"""

from ._agent import Agent, AsyncAgent, AsyncDelegation, Delegation
from ._attempt import Attempt, Failed, NotExecuted, Pending, current_attempt
from ._call import Call, derive_key
from ._errors import (
    ApprovalRequiredError,
    OutcomeUnknownError,
    ProblemError,
    RefusedError,
    RetryLaterError,
    ToolError,
)
from ._grant import Tool
from ._guard import Guard
from ._json import to_json
from ._retry import Retry
from ._verify import VerifyError

__all__ = [
    "Agent",
    "ApprovalRequiredError",
    "AsyncAgent",
    "AsyncDelegation",
    "Attempt",
    "Call",
    "Delegation",
    "Failed",
    "Guard",
    "NotExecuted",
    "OutcomeUnknownError",
    "Pending",
    "ProblemError",
    "RefusedError",
    "Retry",
    "RetryLaterError",
    "Tool",
    "ToolError",
    "VerifyError",
    "current_attempt",
    "derive_key",
    "to_json",
]
