"""Keep credentials out of whatever is logged, recorded or shown."""

import os
import re

# A password may hold slashes, as AWS's do. Digits and a slash are a port.
_PASSWORD = r"(?<=://)[^/:@\s\0]*:(?!\d+/)[^@\s\0]+(?:@[^/@\s\0]*)*(?=@)"
# Over HTTP, a user's name without a password is a token. Elsewhere it is an account or a container.
_TOKEN = r"(?:(?<=http://)|(?<=https://))[^/@?#\s\0]+(?=@)"
_SECRET_WORDS = "token|key|key_?id|secret|password|passwd|pwd|signature|credentials?|auth|jwt"
_PARAMETER = (
    rf"(?<=[?&#])(?:x-(?:amz|goog)-[\w-]+|sig|pass|code|authorization|[\w.-]*(?:{_SECRET_WORDS}))"
    r"=[^&\s\0]+"
)
_IN_URL = re.compile(f"{_PASSWORD}|{_TOKEN}|{_PARAMETER}", re.IGNORECASE)
_SECRET_NAME = re.compile(r"(SECRET|TOKEN|PASSWORD|_KEY|_KEY_ID|AUTH_STRING)$")
# A shorter value would blot out ordinary words.
SHORTEST_SECRET = 8


def holds_credentials(text: str) -> bool:
    return "://" in text and bool(_IN_URL.search(text))


def redacted(text: str) -> str:
    """Without the credentials in URLs, or the values of secret environment variables."""
    for name in filter(_SECRET_NAME.search, os.environ):
        if len(value := os.environ[name].strip()) >= SHORTEST_SECRET:
            text = text.replace(value, "***")
    return _IN_URL.sub("***", text)
