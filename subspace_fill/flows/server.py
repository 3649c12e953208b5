"""The Prefect server that a command uses, and serving a job on its schedule."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zoneinfo import available_timezones

import prefect
from prefect import get_client, settings
from prefect.schedules import Cron, Interval, Schedule
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from ..errors import OptionError
from ..files.storage import PathLike
from ..pipeline.jobs import Job, find_batches, load_job
from .definitions import fit, quality
from .tasks import LOOPBACK_HOST

_START_TIMEOUT_SECONDS = 180  # The first start creates a database, which is slow on a busy machine.
_STOP_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.3


@contextmanager
def connect_to_server() -> Iterator[None]:
    """Use the configured server, or else Prefect's temporary one, which runs no schedule."""
    if url := get_current_settings().api.url:
        if error := _get_health_error():
            raise OptionError(f"No Prefect server responds at {url} ({error}). Start it, or unset PREFECT_API_URL.")
        yield
        return
    ephemeral_settings: dict[Any, object] = {
        settings.PREFECT_SERVER_EPHEMERAL_ENABLED: True,
        settings.PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: _START_TIMEOUT_SECONDS,
    }
    with temporary_settings(ephemeral_settings):
        yield


@contextmanager
def start_local_server(port: int) -> Iterator[str]:
    """Run a full server on loopback for the flows in the block, and yield the URL of its API."""
    try:
        socket.create_server((LOOPBACK_HOST, port)).close()  # Another server on the port would pass the health check.
    except OSError as error:
        raise OptionError(f"Port {port} is in use. Pass --port, or set PREFECT_API_URL to your own server.") from error
    address = f"http://{LOOPBACK_HOST}:{port}"
    command = [sys.executable, "-m", "prefect", "--no-prompt", "server", "start", "--analytics-off"]
    # In its own session it does not get Ctrl-C, so it can still receive the request that pauses the schedules.
    process = subprocess.Popen(
        [*command, "--host", LOOPBACK_HOST, "--port", str(port)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with temporary_settings({settings.PREFECT_API_URL: f"{address}/api", settings.PREFECT_UI_URL: address}):
            deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            while _get_health_error():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise OptionError("The local Prefect server did not start. `prefect server start` shows why.")
                time.sleep(_POLL_INTERVAL_SECONDS)
            yield f"{address}/api"
    finally:
        process.terminate()
        try:
            process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _get_health_error() -> Exception | None:
    with get_client(sync_client=True) as client:
        return client.api_healthcheck()


def serve(job: PathLike, port: int = 4200) -> None:
    """Run a job on its schedule, until interrupted.

    Args:
        job: The job file.
        port: The port of the local server that is started if no Prefect server is configured.
    """
    config = load_job(job)
    if config.schedule.check is None:
        raise OptionError(f'In {job}: schedule.check is required to serve. Under [schedule], add check = "0 * * * *".')
    deployments = [_create_deployment(config, quality, "check"), _create_deployment(config, fit, "refit")]
    find_batches(config)  # This raises for a mistyped directory now, and not at the first run.
    for name in {"SIGTERM", "SIGHUP"} & set(signal.Signals.__members__):
        signal.signal(signal.Signals[name], lambda *_: sys.exit(0))  # The default action would not stop the server.
    with connect_to_server() if get_current_settings().api.url else start_local_server(port):
        # Not a concurrency limit on the server, where a run that dies with the server never releases its slot.
        prefect.serve(*deployments, limit=1)


def _create_deployment(job: Job, flow: prefect.Flow[..., Any], schedule_key: str) -> Any:
    return flow.to_deployment(
        job.name,
        schedule=_create_schedule(job, schedule_key),
        parameters={"job": str(job.file)},
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _create_schedule(job: Job, key: str) -> Schedule | None:
    value = getattr(job.schedule, key)
    timezone = job.schedule.timezone
    if timezone not in available_timezones():
        raise OptionError(f"In {job.file}: schedule.timezone = {timezone!r} is unknown. Use one like 'Europe/Paris'.")
    if value is None:
        return None
    try:
        return Cron(value, timezone) if isinstance(value, str) else Interval(value)
    except ValueError as error:
        raise OptionError(f"In {job.file}: schedule.{key} = {value!r} is neither a cron line nor seconds.") from error
