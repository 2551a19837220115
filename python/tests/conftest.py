"""Fresh streams on each back end. A test that needs a server fails without it."""

import os
import socket
import uuid

import pytest

import ackline


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Gives each test its own embedded streams."""
    monkeypatch.setenv("ACKLINE_DIR", str(tmp_path / "streams"))
    return tmp_path / "streams"


def server(variable):
    value = os.environ.get(variable, "")
    if "127.0.0.1" not in value:
        pytest.fail(
            f'{variable} must be on loopback: eval "$(scripts/servers up kafka aws pubsub)"'
        )
    return value


@pytest.fixture
def fresh():
    """Makes a new stream on a back end, and gives its address."""
    made = []

    def make(kind, shards=None):
        name = f"py-{uuid.uuid4().hex[:12]}"
        if kind == "kafka":
            address = f"kafka://{server('ACKLINE_TEST_KAFKA')}/{name}"
        elif kind == "sqs":
            server("AWS_ENDPOINT_URL")
            address = f"sqs://{name}"
        elif kind == "pubsub":
            server("PUBSUB_EMULATOR_HOST")
            address = f"pubsub://test-project/{name}?subscription={name}"
        else:
            address = name
        stream = ackline.Stream(address)
        stream.create(shards=shards)
        if kind != "embedded":
            made.append(stream)
        return address

    yield make
    for stream in made:
        stream.delete()


@pytest.fixture
def kafka(fresh):
    return fresh("kafka")


@pytest.fixture
def sqs(fresh):
    return fresh("sqs")


@pytest.fixture
def pubsub(fresh):
    return fresh("pubsub")


@pytest.fixture(params=["embedded", "kafka", "sqs", "pubsub"])
def kind(request):
    return request.param


@pytest.fixture
def address(fresh, kind):
    """A new stream on each back end in turn."""
    return fresh(kind)


@pytest.fixture
def dead_port():
    """A loopback address that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"
