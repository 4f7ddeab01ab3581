"""A sealed log, as an auditor reads and follows it."""

import json
import subprocess

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import seal_verifier
from support.system import environment, eventually


def add_key(deployment):
    """For a folder of the last release. Returns the variables of a server that seals with it."""
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    file = deployment.folder / "secrets/log-seal.pem"
    file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    (deployment.folder / "log-seal.pub").write_bytes(
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    return {"PERPRO_LOG_SEAL_KEY_FILE": str(file)}


def await_sealed(server):
    """The lines of an export, once it ends with a checkpoint."""

    def sealed():
        lines = server.command("log", "export").splitlines()
        return lines and json.loads(lines[-1])["event"] == "checkpoint" and lines

    return eventually(sealed, "a checkpoint")


def entries(lines):
    return [entry for entry in map(json.loads, lines) if entry["event"] != "checkpoint"]


def verify(deployment, lines):
    """What perpro says of lines that must verify, also by the verifier from the docs."""
    file = deployment.folder / "verified.jsonl"
    file.write_text("".join(f"{line}\n" for line in lines))
    key = (deployment.folder / "log-seal.pub").read_bytes()
    assert seal_verifier.faults(file.read_bytes(), key) == []
    return deployment.run("log", "verify", file)


class Follower:
    """A command that appends to a file, and runs for as long as its `with` block does."""

    def __init__(self, server, *arguments):
        self.folder = server.deployment.folder
        self.command = [server.binary, *arguments, "--url", f"http://{server.address}"]
        self.file, self.warnings = self.folder / "followed", self.folder / "warnings"

    def __enter__(self):
        self._start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def restart(self, signal):
        self._assert_running()
        self.process.send_signal(signal)
        self.process.wait()
        self._start()

    def lines(self):
        self._assert_running()
        return self.file.read_text().split("\n")[:-1]

    def await_text(self, text):
        eventually(lambda: any(text in line for line in self.lines()), f"{text} to be printed")

    def _assert_running(self):
        assert self.process.poll() is None, self.warnings.read_text()

    def _start(self):
        with self.file.open("ab") as output, self.warnings.open("ab") as warnings:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=warnings,
            )
