import os
import socket
import tempfile

import pytest

# Set before Prefect is imported, so that no test uses the user's server or home directory, or reports usage.
_PREFECT_HOME = tempfile.TemporaryDirectory(prefix="prefect-home-", ignore_cleanup_errors=True)
for _name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[_name]
os.environ |= {"PREFECT_HOME": _PREFECT_HOME.name, "DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def free_port():
    return _find_free_port()


@pytest.fixture(scope="session")
def prefect_server():
    """The URL of a real server on loopback, which flows in this process and in its children then use."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from subspace_fill.flows.server import start_local_server

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_SERVER_UI_ENABLED", "false")
        with start_local_server(_find_free_port()) as url:
            patch.setenv("PREFECT_API_URL", url)
            yield url
            for worker in (APILogWorker, EventsWorker):  # Flushed before the server stops.
                worker.drain_all()
