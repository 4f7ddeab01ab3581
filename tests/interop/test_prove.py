"""`perpro prove` as a security team runs it, with the real cvc5."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import shell_blocks
from support.system import PATIENCE, environment, require

POLICIES = "policies/support.cedar"
CLAIMS = "policies/tests/claims.toml"


@pytest.fixture(autouse=True)
def cvc5():
    require("cvc5")


@pytest.fixture
def edit(perpro):
    """Keeps the bundle as `old`, and then replaces text in its files."""
    shutil.copytree(perpro.folder / "policies", perpro.folder / "old")

    def edit(name, old, new):
        path = perpro.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return edit


def program(folder, script):
    path = folder / "solver"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def results(perpro, *arguments, **variables):
    done = perpro.attempt("prove", "--json", *arguments, **variables)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report


def test_check_counts_claims_and_test_says_that_it_did_not_run_them(perpro):
    assert "4 of 4 claims proved." in perpro.run("prove")
    assert json.loads(perpro.run("check", "--json"))["claims"] == 4
    assert "Not run: 4 claims. Use `perpro prove`." in perpro.run("test")


@pytest.mark.parametrize("solver", ["on PATH", "from the makers' wheel"])
def test_counterexamples_pass_as_tests_of_the_new_bundle_and_fail_in_the_old(perpro, edit, solver):
    variables = {}
    if solver != "on PATH":
        script = Path(__file__).with_name("cvc5_from_wheel.py")
        command = shlex.join([sys.executable, str(script)])
        variables["PERPRO_CVC5"] = program(perpro.folder, f'exec {command} "$@"')
    edit(POLICIES, "> 5000 }", "> 6000 }")
    edit(POLICIES, '== "pending"', '!= "shipped"')

    report = results(perpro, "--against", "old", **variables)

    assert [it["result"] for it in report["claims"]] == ["counterexample"] * 2 + ["proved"] * 2
    assert {it["action"]: it["result"] for it in report["actions"] if it["result"] != "same"} == {
        "orders/cancel_order": "newly-possible",
        "orders/refund_order": "no-approval",
    }
    tests = "\n".join(it["test"] for it in report["claims"] + report["actions"] if "test" in it)
    assert '"amount":5001' in tests
    for bundle, passed in [("policies", 4), ("old", 0)]:
        (perpro.folder / bundle / "tests/refunds.toml").write_text(tests)
        ran = json.loads(perpro.attempt("test", bundle, "--json").stdout)
        assert (ran["passed"], ran["failed"]) == (passed, 4 - passed)


def test_a_wrong_claim_stops_check_test_and_prove_at_its_line(perpro, edit):
    edit(CLAIMS, "input.amount", "input.amout")
    for command in ["check", "test", "prove"]:
        printed = perpro.refusal(command)
        assert "claims.toml:6:" in printed
        assert "amout" in printed


def test_a_claim_that_no_call_could_meet_is_a_warning(perpro, edit):
    edit(CLAIMS, "amount > 5000", "amount < 0")
    done = perpro.attempt("prove")
    assert done.returncode == 0
    assert "warning" in done.stderr
    assert "no call could meet" in done.stderr
    assert "claims.toml:6:" in done.stderr


def test_with_nothing_to_prove_it_fails(perpro):
    (perpro.folder / CLAIMS).unlink()
    assert "nothing to prove" in perpro.refusal("prove")


def test_a_missing_solver_says_how_to_install_one(perpro):
    assert "apt install cvc5" in perpro.refusal("prove", PATH=str(perpro.folder))
    assert "apt install cvc5" in results(perpro, PERPRO_CVC5="absent")["solver_error"]


@pytest.mark.parametrize("script", ["echo unsat", "echo '(error \"no\")'; echo unsat", "exit 3"])
def test_a_program_that_is_no_solver_proves_nothing(perpro, script):
    printed = perpro.refusal("prove", PERPRO_CVC5=program(perpro.folder, script))
    assert "cannot use the solver" in printed
    assert "proved" not in printed


def test_a_question_that_is_too_hard_times_out(perpro):
    """To break the claim is to factor the product of two primes of 31 bits."""
    factor = '{"type": "integer", "minimum": 2, "maximum": 3000000000}'
    perpro.append(
        "policies/backends/orders.toml",
        '[tools.multiply]\nscope = "orders:read"\nrisk = "read"\ninput_schema = '
        f"""'{{"required": ["a", "b"], "properties": {{"a": {factor}, "b": {factor}}}}}'""",
    )
    (perpro.folder / CLAIMS).write_text(
        '[[claim]]\nname = "hard"\ntools = ["orders/multiply"]\n'
        f'never = "context.input.a * context.input.b == {1_743_201_953 * 2_147_483_647}"'
    )
    [claim] = results(perpro, "--timeout", "1s")["claims"]
    assert claim["result"] == "timed-out"
    assert "--timeout" in claim["reason"]


def test_the_gate_in_the_docs_passes_a_narrower_edit_and_stops_a_wider_one(perpro, edit):
    def shell(script):
        path = f"{perpro.folder / 'bin'}:{environment()['PATH']}"
        options = {"cwd": perpro.folder, "env": environment(PATH=path), "timeout": PATIENCE}
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True, **options)

    (perpro.folder / "bin").mkdir()
    (perpro.folder / "bin/perpro").symlink_to(perpro.binary)
    committed = shell(
        "git init -q && git add policies && git -c user.name=t -c user.email=t@example.com "
        "commit -qm first && git update-ref refs/remotes/origin/main HEAD"
    )
    assert committed.returncode == 0, committed.stderr
    [gate] = shell_blocks("docs/proofs.md", "A gate on pull requests")

    edit("policies/agents.toml", "max_calls = 500", "max_calls = 400")
    passed = shell(gate)
    assert passed.returncode == 0, passed.stderr
    assert "grants nothing new" in passed.stdout
    edit("policies/agents.toml", "max_calls = 400", "max_calls = 600")
    stopped = shell(gate)
    assert stopped.returncode == 1
    assert "WIDER       agent support-bot" in stopped.stdout
