"""Keep credentials out of whatever is logged, recorded or shown."""

import os
import re

# A password may hold slashes, as AWS's do. Digits and a slash are a port.
_PASSWORD = r"(?<=://)[^/:@\s\0]*:(?!\d+/)[^@\s\0]+(?=@)"
_SIGNATURE = r"(?<=[?&])(?:x-amz-[\w-]+|x-goog-[\w-]+|signature|sig|\w*token)=[^&\s\0]+"
_IN_URL = re.compile(f"{_PASSWORD}|{_SIGNATURE}", re.IGNORECASE)
_SECRET_NAME = re.compile(r"(SECRET|TOKEN|PASSWORD|_KEY|_KEY_ID|AUTH_STRING)$")
# A shorter value would blot out ordinary words.
SHORTEST_SECRET = 8


def holds_credentials(text: str) -> bool:
    return "://" in text and bool(_IN_URL.search(text))


def redacted(text: str) -> str:
    """Without passwords and signatures in URLs, or the values of secret environment variables."""
    for name in filter(_SECRET_NAME.search, os.environ):
        if len(value := os.environ[name].strip()) >= SHORTEST_SECRET:
            text = text.replace(value, "***")
    return _IN_URL.sub("***", text)
