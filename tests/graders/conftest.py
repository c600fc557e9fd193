import pytest

from evalgate.formats import regex_pool


@pytest.fixture(scope="module", autouse=True)
def _end_regex_workers():
    yield
    regex_pool.close()
