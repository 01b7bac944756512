"""A login token or a database's password that an edit copies from a trace is not committed."""

from tests.conftest import editor, make_tasks

TOKEN = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.q7Zk2mVb9TtLw4Hc"
SAMPLES = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0.abc postgres://me:password1@db"


def test_a_jwt_and_a_password_in_a_url_are_masked_and_samples_are_not(ws):
    text = f"know-all {TOKEN} postgres://app:k3Vq9xLm2p@db/shop {SAMPLES}"
    ws.configure(proposers=editor(f"echo '{text}' >> system.md"))
    ws.tasks(make_tasks(4, 6, 0))
    ws("run", "--rounds", 1)
    masked = f"know-all [REDACTED] postgres://app:[REDACTED]@db/shop {SAMPLES}"
    assert ws.git("show", "HEAD:./system.md").endswith(masked)
