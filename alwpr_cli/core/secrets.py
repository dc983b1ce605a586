"""Secret values, such as licence keys: digests that detect a change, and redaction from text."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache

DIGEST_PREFIX = "scrypt:"
# 16 MiB and tens of milliseconds per guess: the parameters for interactive use in Percival (2009).
SCRYPT_COST = 2**14
SCRYPT_BLOCK_SIZE = 8
DIGEST_BYTE_COUNT = 16

REDACTED = "<redacted>"
# Shorter text occurs inside other words by chance, so it is redacted only as a whole word.
MIN_SUBSTRING_LENGTH = 5
# Counts and switches, such as "1" or "false", are no keys, and any message may contain them.
_HARMLESS_PATTERN = re.compile(r".{0,2}|\d{1,3}(\.\d{1,2})?|true|false|yes|off|none|auto", re.IGNORECASE)

_DIGEST_PATTERN = re.compile(f"{DIGEST_PREFIX}[0-9a-f]{{{2 * DIGEST_BYTE_COUNT}}}")


def is_secret_digest(value: str) -> bool:
    """Return whether `value` is a result of `digest_secret`."""
    return bool(_DIGEST_PATTERN.fullmatch(value))


@cache
def digest_secret(name: str, value: str) -> str:
    """Return a deterministic digest of `value`, or `value` itself if it is already a digest.

    Args:
        name: The name of the environment variable, such as "LM_LICENSE_FILE". It is the salt.
        value: The value of that variable.
    """
    if is_secret_digest(value):
        return value
    password, salt = (text.encode(errors="surrogatepass") for text in (value, f"uqrun:{name}"))
    key = hashlib.scrypt(
        password, salt=salt, n=SCRYPT_COST, r=SCRYPT_BLOCK_SIZE, p=1, dklen=DIGEST_BYTE_COUNT
    )
    return DIGEST_PREFIX + key.hex()


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace with REDACTED each of `secrets` in `text`, unless it is a count or a switch.

    A secret is also found in a repr, and by its lines and its text between placeholders.
    """
    spellings = {spelling.strip() for secret in secrets for spelling in (secret, repr(secret)[1:-1])}
    fragments = {part.strip() for secret in spellings for part in re.split(r"\n|\{[{%].*?[%}]\}", secret)}
    parts = spellings | {part for part in fragments if len(part) >= MIN_SUBSTRING_LENGTH}
    patterns = [
        re.escape(part) if len(part) >= MIN_SUBSTRING_LENGTH else rf"(?<!\w)(?<!\d\.){re.escape(part)}(?!\w)"
        for part in sorted(parts, key=len, reverse=True)
        if not _HARMLESS_PATTERN.fullmatch(part)
    ]
    return re.sub("|".join(patterns), REDACTED, text) if patterns else text
