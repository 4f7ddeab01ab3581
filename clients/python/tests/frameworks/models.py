"""A scripted model for each framework.

A script is a list of turns, and a turn is a list of calls. After each prompt the model plays the
turns, and then says the results that it got, as a JSON list.
"""

import json
import uuid


def call(name, arguments, call_id=None):
    """Without `call_id`, the id is new each time that the model is asked, as a provider's is."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [name, text, call_id]


def refund(amount, call_id=None):
    return call("orders__refund_order", {"order_id": "9917", "amount": amount}, call_id)


def next_calls(script, results):
    played = 0
    for turn in script:
        if played == len(results):
            return [(name, text, call_id or uuid.uuid4().hex) for name, text, call_id in turn]
        played += len(turn)
    return []


def langgraph(script, shown):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.utils.function_calling import convert_to_openai_tool

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            for tool in tools:
                function = convert_to_openai_tool(tool)["function"]
                shown[function["name"]] = (function["description"], function["parameters"])
            return self

        def _generate(self, messages, stop=None, run_manager=None, **options):
            results = []
            for message in messages:
                if message.type == "human":
                    results = []
                elif message.type == "tool":
                    results.append(message.content)
            calls = [
                {"name": name, "args": json.loads(text), "id": call_id}
                for name, text, call_id in next_calls(script, results)
            ]
            reply = AIMessage("" if calls else json.dumps(results), tool_calls=calls)
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return Scripted()


def pydantic_ai(script, shown):
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, info):
        for tool in info.function_tools:
            shown[tool.name] = (tool.description, tool.parameters_json_schema)
        results = []
        for part in (part for message in messages for part in message.parts):
            if part.part_kind == "user-prompt":
                results = []
            elif part.part_kind == "tool-return":
                results.append(part.content)
        calls = [ToolCallPart(*planned) for planned in next_calls(script, results)]
        return ModelResponse(calls or [TextPart(json.dumps(results))])

    return FunctionModel(respond)


def openai_agents(script, shown):
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(request):
        for tool in request.tools:
            shown[tool.name] = (tool.description, tool.params_json_schema)
        results = []
        for item in request.input:
            if item.get("role") == "user":
                results = []
            elif item.get("type") == "function_call_output":
                results.append(item["output"])
        calls = [
            function_call(name, text, call_id=call_id)
            for name, text, call_id in next_calls(script, results)
        ]
        return calls or [assistant_message(json.dumps(results))]

    return ScriptedModel([ModelStep.respond(respond)] * 20)
