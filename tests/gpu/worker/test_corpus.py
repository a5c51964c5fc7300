import pytest
from integration.worker import test_corpus as shared
from solutions import solutions


@pytest.mark.parametrize("solution", [s for s in solutions() if s.needs == "gpu"], ids=str)
def test_corpus(solution, tmp_path):
    shared.test_corpus(solution, tmp_path)
