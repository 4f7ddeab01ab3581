"""Reading the results that a scripted model got."""

import json


def amounts(results):
    return [json.loads(result)["amount"] for result in results]


def problems(results):
    return [json.loads(result)["type"].removeprefix("urn:perpro:problem:") for result in results]
