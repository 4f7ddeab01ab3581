"""Tokens of the development issuer that `perpro init` sets up."""

import json
import time

import jwt


def user_token(perpro, user, groups, scope):
    """As from `perpro dev-token`, which is too slow for hundreds of users."""
    [key] = json.loads((perpro.folder / "dev-jwks.json").read_text())["keys"]
    now = int(time.time())
    claims = {"iss": "urn:perpro:dev-issuer", "aud": "perpro", "iat": now, "exp": now + 3600}
    claims |= {"sub": user, "groups": groups, "scope": scope}
    return jwt.encode(claims, perpro.secret("dev-issuer.pem"), "ES256", {"kid": key["kid"]})
