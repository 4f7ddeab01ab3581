"""What the commands do for an operator of each role."""

import pytest

from support.perpro import Perpro
from support.system import eventually


@pytest.fixture(scope="module")
def server(binary, tmp_path_factory):
    perpro = Perpro(binary, tmp_path_factory.mktemp("roles") / "perpro")
    for role in ["auditor", "metrics"]:
        secret = f'secret_sha256 = ["{perpro.add_secret(role)}"]'
        perpro.append("perpro.toml", f'[operators.{role}]\n{secret}\nrole = "{role}"')
    with perpro.serving():
        perpro.read_order(perpro.exchange())
        yield perpro


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "log",
        "log export",
        "log verify --key log-seal.pub",
        "delegations",
        "attempts",
        "keys",
        "pause --list",
        "backtest policies",
    ],
)
def test_an_auditor_may_run_each_command_that_reads(server, command):
    eventually(lambda: server.run("log", "export"), "the first checkpoint")

    assert server.attempt(*command.split(), PERPRO_OPERATOR="auditor").returncode == 0
    refusal = server.refusal(*command.split(), PERPRO_OPERATOR="metrics")
    assert 'needs the role "auditor", and this operator has the role "metrics"' in refusal


def test_a_refused_command_names_both_roles(server):
    refusal = server.refusal("revoke", "--user", "alice", "--operator", "auditor")

    assert 'needs the role "admin", and this operator has the role "auditor"' in refusal


@pytest.mark.parametrize("command", ["log --follow", "log export --follow"])
def test_following_does_not_wait_out_a_refusal(server, command):
    refusal = server.refusal(*command.split(), PERPRO_OPERATOR="metrics")

    assert "needs the role" in refusal


def test_a_secret_does_not_work_under_a_greater_operators_name(server):
    refusal = server.refusal("status", PERPRO_OPERATOR_SECRET=server.secret("auditor"))

    assert "needs the credentials of an operator" in refusal


def test_a_misspelt_role_is_an_error_and_no_admin(perpro):
    perpro.append("perpro.toml", 'role = "audit"')

    assert "auditor" in perpro.refusal("check")
