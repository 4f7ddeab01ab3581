"""A second verifier of exports, written from "The format" in docs/audit.md and nothing else."""

import base64
import json
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_public_key

CHECKPOINT = b'{"event":"checkpoint",'


def faults(export, *public_pems):
    """What is wrong with the bytes of an export. It verifies if the list is empty."""
    keys = [load_pem_public_key(pem) for pem in public_pems]
    keys = {sha256(key.public_bytes_raw()).hexdigest()[:16]: key for key in keys}
    found, chain, entries = [], [], []
    for line in dict.fromkeys(filter(None, map(bytes.strip, export.split(b"\n")))):
        if not line.startswith(CHECKPOINT):
            entries.append(line)
            if not is_entry(line):
                found.append(f"no id and time in {line!r}")
            continue
        if checkpoint := signed(line, keys):
            digest = sha256(b"".join(entry + b"\n" for entry in entries)).hexdigest()
            if (checkpoint["entries"], checkpoint["sha256"]) != (len(entries), digest):
                found.append(f"the range of {checkpoint['number']} differs")
            if chain and not follows(checkpoint, *chain[-1]):
                found.append(f"{checkpoint['number']} does not follow the one before")
            chain.append((checkpoint, line))
        else:
            found.append(f"a bad signature in {line!r}")
        entries = []
    if not chain:
        return [*found, "no checkpoint"]
    if chain[0][0]["number"] > 1 + max(checkpoint.get("removed", 0) for checkpoint, _ in chain):
        found.append("the beginning is missing")
    return found


def is_entry(line):
    try:
        return {"id", "time"} <= json.loads(line).keys()
    except (ValueError, AttributeError):
        return False


def signed(line, keys):
    """The checkpoint's members, if its signature is good."""
    try:
        checkpoint = json.loads(line)
        signature = base64.b64decode(checkpoint["signature"])
        member = b',"signature":"%s"' % base64.b64encode(signature)
        if not line.endswith(member + b"}"):
            return None
        keys[checkpoint["key_id"]].verify(signature, line[: -len(member) - 1] + b"}")
    except (ValueError, KeyError, TypeError, InvalidSignature):
        return None
    return checkpoint


def follows(checkpoint, before, line_before):
    expected = before["number"] + 1, sha256(line_before).hexdigest()
    return (checkpoint["number"], checkpoint["previous"]) == expected
