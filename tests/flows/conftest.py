import httpx
import pytest
from jobs import make_job


@pytest.fixture
def job(tmp_path):
    """The job is named after its directory, so its events and artifacts are distinct from other tests'."""
    return make_job(tmp_path)


@pytest.fixture
def query_api(prefect_server):
    """Posts a filter to the server's API."""
    return lambda route, **body: httpx.post(f"{prefect_server}/{route}/filter", json=body).raise_for_status().json()
