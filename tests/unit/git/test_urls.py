import random
from pathlib import Path

from ako.git import urls

SAME = [
    "git@host:a/b.git",
    "https://host/A/b/",
    "ssh://git@host/a/b",
    "ssh://git@host:2222/a/b.git",
    "https://u:t@HOST:443/a/b.git",
]


def test_spellings_of_one_repository():
    assert len({urls.identity(url, Path()) for url in SAME}) == 1
    others = [
        "https://host.example/a/b",
        "https://host/a/bc",
        "https://host@other/a/b",
        "https://host:8443/a/b",
        "host/a/b",
    ]
    assert len({urls.identity(url, Path()) for url in [SAME[0], *others]}) == 6


def test_no_secret_survives_redaction():
    rng = random.Random(0)
    for _ in range(300):
        secret = "S" + "".join(rng.choices("abXY09-_.~%:@", k=8))
        url = rng.choice(["https://{}@h/a", "https://me:{}@h/a", "ssh://me:{}@h/a", "https://h/a?token={}"]).format(
            secret
        )
        shown = urls.redact(f"cannot reach '{url}' now")
        assert secret not in shown and shown.endswith("h/a' now")
