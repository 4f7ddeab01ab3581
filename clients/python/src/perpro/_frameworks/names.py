"""Tools' names as model APIs take them."""

import hashlib
import re

# What OpenAI, Anthropic and Gemini all accept.
_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def model_name(backend: str, tool: str) -> str:
    """`backend__tool`, as at the gateway, or else a shortened form with a hash.

    The name depends on no other tool, so a stored call means the same after the bundle changes.
    """
    plain = f"{backend}__{tool}"
    is_unambiguous = plain.partition("__") == (backend, "__", tool)
    if is_unambiguous and _ACCEPTED.fullmatch(plain):
        return plain
    # This form never has two underscores in a row, so it equals no plain name.
    words = re.findall(r"[A-Za-z0-9]+", plain)
    if not plain[0].isalpha():
        words.insert(0, "tool")
    stem = "_".join(words)[:51].rstrip("_")
    digest = hashlib.sha256(f"{backend}/{tool}".encode()).hexdigest()
    return f"{stem}_{digest[:12]}"
