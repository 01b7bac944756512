"""Redaction: what goes, and what stays."""

import json

import pytest

from harnessopt.core.secrets import MASK, redact, redacted

# Put together here, so that no scanner takes this file for a leak.
BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
KEY = "PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *(("use {} now", lead + BODY) for lead in ("sk-", "sk-ant-api03-", "ghp_", "hf_", "AIza")),
        ("id {}", "AKIA" + "IOSFODNN7EXAMPLE"),
        (r"first\n{}", "xoxb-" + BODY),
        ("jwt {}", f"eyJ{BODY}.eyJ{BODY}.{BODY}"),
        (f"-----BEGIN RSA {KEY}\n{{}}\n-----END RSA {KEY}", BODY),
        (f"-----BEGIN {KEY}\n{{}}", BODY),
        ("postgres://app:{}@db/main", "p@ss-word"),
        ("curl -H 'Authorization: Basic {}' x", "dXNlcjpwYXNz"),
        ("curl -s -u bob:{} x", "letmein"),
        ("export DB_PASSWORD={}", "letmein"),
        ("AWS_SECRET_ACCESS_KEY={}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY"),
        ("password: {}\nuser: bob", "letmein"),
        ("connect(password='{}')", "correct horse"),
        ('{{"api_key": "{}"}}', "abcdefghij"),
        (r"{{\"apiKey\":\"{}\"}}", "abcdefghij"),
        ("x-api-key: {}", "0123abcd4567"),
        ("GET /v1?access_token={}&page=2", "0123abcd4567"),
        ("mysql --password {} db", "letmein"),
        ("no, the password is {}", "hunter2"),
        ("the secret password={}", "letmein"),
    ],
)
def test_a_secret_is_masked(template, secret):
    clean = redact(template.format(secret))
    assert secret not in clean and MASK in clean
    assert redact(clean) == clean


@pytest.mark.parametrize(
    "text",
    [
        "token = next(tokens)",
        "connect(user=user, password=password)",
        "def login(password: str, api_key: str | None = None):",
        "api_key = os.environ['OPENAI_API_KEY']",
        "self.token = config.token",
        "if password == other:",
        "max_tokens=4096, token: 12",
        "export API_KEY=$API_KEY TOKEN=${TOKEN}",
        'headers = {"Authorization": f"Bearer {token}"}',
        "Reset your password: open the page and follow the link.",
        "The token is expired; keep the secret safe.",
        "pip install sk-learn-helpers-for-everyone in task-1234567890123456789012",
        "https://example.com:8080/a@b ssh://git@example.com/x",
        "commit 0f3a9c1d2b4e5f60718293a4b5c6d7e8f9012345",
    ],
)
def test_code_and_prose_stay(text):
    assert redact(text) == text


def test_our_own_variables_are_masked_whatever_their_shape(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "plain words here")
    monkeypatch.setenv("USE_TOKEN", "1")
    assert redact("1: plain words here!") == f"1: {MASK}!"


def test_nested_values_are_copied_without_secrets():
    value = {"password": "abc def", "rows": [{"text": "sk-" + BODY, "tokens": 3}], "ok": None}
    before = json.dumps(value)
    assert redacted(value) == {"password": MASK, "rows": [{"text": MASK, "tokens": 3}], "ok": None}
    assert json.dumps(value) == before
    assert redacted(["db", "--password", "abcd", "up"]) == ["db", "--password", MASK, "up"]
    assert redacted({"name": "DB_PASSWORD", "value": "abcd"})["value"] == MASK


@pytest.mark.parametrize("unit", ["a", "eyJ", "-----BEGIN ", "://a:", "token ", "sk-", "curl "])
def test_repetitive_text_gets_through(unit):
    """A pattern that backtracked would never finish these."""
    assert redact(unit * 20_000 + " ghp_" + BODY).endswith(MASK)
