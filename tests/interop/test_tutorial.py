"""The commands of docs/tutorial.md, run as printed and held to the output that the page shows."""

import re
import subprocess
from dataclasses import dataclass

from support.manual import code_blocks, first_terminal, text_of
from support.system import PATIENCE, require

END_OF_STEP = "--- end of step ---\n"


@dataclass
class Step:
    commands: str
    shown: str = ""
    """The `text` block after the commands. Without one, they must print nothing."""

    def shows(self, output):
        """`…` stands for any text within a line, or for any lines if it is alone on one."""
        pattern = ""
        for line in self.shown.splitlines():
            parts = map(re.escape, line.split("…"))
            pattern += r"(?:.*\n)*" if line == "…" else ".*".join(parts) + r"\n"
        return re.fullmatch(pattern, output) is not None


def steps():
    found = []
    for language, code in code_blocks(text_of("docs/tutorial.md")):
        if language == "sh":
            found.append(Step(code))
        elif language == "text":
            found[-1].shown += code
    return found


def test_each_step_prints_what_the_page_shows(binary, tmp_path):
    for program in ["curl", "cvc5", "timeout"]:
        require(program)
    start, *rest = steps()
    # One shell, which like the reader's keeps its variables and goes on after a failure.
    script = "".join(f"{step.commands}printf -- '{END_OF_STEP}'\n" for step in rest)

    with first_terminal(start.commands, binary, tmp_path) as terminal:
        command = ["timeout", str(PATIENCE), "bash", "-c", script]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **terminal)

    *outputs, unfinished = done.stdout.split(END_OF_STEP)
    for step, output in zip(rest, outputs, strict=False):
        assert step.shows(output), f"$ {step.commands}\n{output}\nThe page shows:\n{step.shown}"
    assert len(outputs) == len(rest), unfinished
