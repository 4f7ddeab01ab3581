"""Plays a backend or a runtime with the Python client, as the runner says.

`tests/scenarios/README.md` describes the messages.
"""

import itertools
import json
import sys
import threading
from collections.abc import Callable
from decimal import Decimal
from queue import SimpleQueue
from typing import Any

import perpro

Message = dict[str, Any]

guards: dict[str, perpro.Guard] = {}
agents: dict[str, perpro.Agent] = {}
delegations: dict[str, perpro.Delegation] = {}
questions: dict[int, SimpleQueue[Message]] = {}
question_ids = itertools.count()
output_lock = threading.Lock()


def main() -> None:
    write({"ready": True})
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "do" in message:
            threading.Thread(target=obey, args=[message], daemon=True).start()
        else:
            questions.pop(message["id"]).put(message["reply"])


def write(message: Message) -> None:
    with output_lock:
        print(json.dumps(message), flush=True)


def obey(command: Message) -> None:
    try:
        reply = {"result": COMMANDS[command["do"]](command)}
    except perpro.ProblemError as problem:
        reply = {"problem": problem.to_json()}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    write({"id": command["id"], "reply": reply})


def ask(callback: str, question: Message) -> Message:
    """Calls one of the runner's callbacks, and waits for its answer."""
    question_id = next(question_ids)
    answer: SimpleQueue[Message] = SimpleQueue()
    questions[question_id] = answer
    write({"id": question_id, "ask": callback, "question": question})
    return answer.get()


def parse(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


def add_guard(command: Message) -> None:
    guards[command["guard"]] = perpro.Guard(
        command["url"], command["name"], secret=command["secret"], timeout=command["timeout"]
    )


def run(command: Message) -> str:
    def tool(**arguments: Any) -> object:
        return follow(command["script"], perpro.current_attempt(), arguments)

    def did_it_happen(attempt: perpro.Attempt) -> object:
        return follow(command["did_it_happen"], attempt, {})

    guard = guards[command["guard"]].tool(
        name=command["tool"], did_it_happen=did_it_happen if command["did_it_happen"] else None
    )
    call = perpro.Call(command["token"], command["arguments"], key=command["key"])
    return perpro.to_json(guard(tool)(call))


def follow(script: str, attempt: perpro.Attempt, arguments: Message) -> object:
    """Does what the runner's script says, one action at a time, until one of them ends it."""
    while True:
        action = ask(script, {"attempt_id": attempt.id, "lease_held": attempt.lease_held})
        match action["action"]:
            case "continue":
                pass
            case "effect":
                record_effect(action["file"], attempt, arguments)
            case "echo":
                return arguments
            case _:
                ending = ending_of(action)
                if isinstance(ending, Exception):
                    raise ending
                return ending


def ending_of(action: Message) -> object:
    """What a tool returns or raises to end as `action` says."""
    match action["action"]:
        case "return":
            return parse(action["result"])
        case "nothing":
            return None
        case "unwritable":
            return object()
        case "pending":
            return perpro.Pending(retry_after=action["retry_after"])
        case "fail":
            return perpro.Failed(action["detail"])
        case "decline":
            return perpro.NotExecuted(action["detail"], retry_after=action.get("retry_after"))
        case "throw":
            return RuntimeError(action["detail"])
        case other:
            raise ValueError(f"no action {other}")


def record_effect(path: str, attempt: perpro.Attempt, arguments: Message) -> None:
    effect = {"attempt_id": attempt.id, "key": attempt.key, "arguments": perpro.to_json(arguments)}
    with open(path, "a") as file:
        file.write(json.dumps(effect) + "\n")


def complete(command: Message) -> None:
    guards[command["guard"]].complete(command["attempt_id"], ending_of(command["ending"]))


def add_agent(command: Message) -> None:
    agents[command["agent"]] = perpro.Agent(
        command["url"],
        command["name"],
        secret=command["secret"],
        timeout=command["timeout"],
        retry=perpro.Retry(**command["retry"]),
    )


def delegate(command: Message) -> Message:
    def get_subject_token() -> str:
        return str(ask(command["get_subject_token"], {})["token"])

    delegation = agents[command["agent"]].delegate(
        command["subject_token"] or get_subject_token,
        delegation_id=command["delegation_id"],
        **terms(command),
    )
    return add_delegation(command, delegation)


def resume(command: Message) -> Message:
    return add_delegation(command, agents[command["agent"]].resume(command["refresh_token"]))


def add_delegation(command: Message, delegation: perpro.Delegation) -> Message:
    delegations[command["delegation"]] = delegation
    return {"id": delegation.id, "refresh_token": delegation.refresh_token}


def terms(command: Message) -> Message:
    return {
        "backends": command["backends"],
        "scope": command["scope"],
        "limits": command["limits"] and parse(command["limits"]),
        "ttl": command["ttl"],
    }


def call(command: Message) -> str:
    def send(call: perpro.Call) -> str:
        """The runtime's transport. The runner carries the call to the backend, or loses it."""
        request = {
            "token": call.token,
            "backend": call.backend,
            "tool": call.tool,
            "arguments": call.arguments_json,
            "key": call.key,
        }
        reply = ask(command["send"], request)
        if "result" in reply:
            return str(reply["result"])
        if "problem" in reply:
            raise perpro.ProblemError.from_json(reply["problem"])
        raise ConnectionError("no reply came")

    return delegations[command["delegation"]].call(
        command["tool"],
        parse(command["arguments"]),
        send,
        task=command["task"],
        step=command["step"],
        approval_timeout=command["approval_timeout"],
    )


def wait_for_approval(command: Message) -> str:
    delegation = delegations[command["delegation"]]
    return delegation.wait_for_approval(command["approval_id"], command["timeout"])


def tools(command: Message) -> list[str]:
    return [f"{tool.backend}/{tool.name}" for tool in delegations[command["delegation"]].tools()]


def hand_over(command: Message) -> str:
    return delegations[command["delegation"]].hand_over(**terms(command))


def revoke(command: Message) -> None:
    delegations[command["delegation"]].revoke()


COMMANDS: dict[str, Callable[[Message], object]] = {
    "guard": add_guard,
    "run": run,
    "complete": complete,
    "agent": add_agent,
    "delegate": delegate,
    "resume": resume,
    "call": call,
    "wait_for_approval": wait_for_approval,
    "tools": tools,
    "hand_over": hand_over,
    "revoke": revoke,
}

if __name__ == "__main__":
    main()
