import functools

import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random-weight checkpoint, by its name in `tiny_models`."""
    from tests.vision.tiny_models import build

    return functools.cache(lambda name: build(name, tmp_path_factory.mktemp(name)))
