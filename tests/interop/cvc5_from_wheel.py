"""The makers' cvc5 library from PyPI as a program: a second opinion beside the system's cvc5."""

import sys

import cvc5

solver = cvc5.Solver(cvc5.TermManager())
for argument in sys.argv[1:]:
    name, _, value = argument.removeprefix("--").partition("=")
    solver.setOption(name, value or "true")
parser = cvc5.InputParser(solver)
parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, sys.stdin.read(), "input")
while not (command := parser.nextCommand()).isNull():
    print(command.invoke(solver, parser.getSymbolManager()), end="")
