import os

import pytest
from fake_github import FakeGitHub
from harness import Project
from hypothesis import settings

os.environ |= {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}
for name in [name for name in os.environ if name.startswith(("GITHUB_", "GH_"))]:
    del os.environ[name]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module's tests share its measurements, so they stay on one xdist worker."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("shared") / "project")


@pytest.fixture
def github():
    with FakeGitHub() as server:
        yield server
