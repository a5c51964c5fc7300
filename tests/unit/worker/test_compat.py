import re

import pytest
from world import ROOT

from ako.worker.compat import PrivateApi
from ako.worker.faults import Skipped

PRIVATE = re.compile(
    r"""(?<!["'\w])(torch(\.\w+)*\._[a-zA-Z]|triton\.(runtime|compiler|backends)\b)|kineto_results|\._version\b(?!\()"""
)


def test_private_apis_are_used_in_the_compat_package_alone():
    paths = [path for path in (ROOT / "src").rglob("*.py") if "compat" not in path.parts]
    lines = [(path.name, line) for path in paths for line in path.read_text().splitlines() if 'r"' not in line]
    assert len(paths) > 100 and [found for found in lines if PRIVATE.search(found[1])] == []


def test_a_probe_that_fails_blames_the_environment():
    assert PrivateApi("math.fine", "nothing", ("math:pi",)).get() > 3
    for api in (PrivateApi("math.gone", "a test", ("math:gone",)), PrivateApi("math.gone", "a test", (), "math:sqrt")):
        with pytest.raises(Skipped, match=r"math\.gone.*a test") as raised:
            api.require()
        assert (raised.value.skip.reason, raised.value.skip.cause) == ("unsupported_api", "environment")
