"""The two streams of a campaign on each back end. Clients reach a server only through a proxy."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rig import ROOT, Rig


@dataclass(frozen=True)
class Route:
    """Writers write to `entry`, a pipe copies `source` to `dest`, and readers read `dest`."""

    entry: str
    source: str
    dest: str
    ordered: bool
    """Whether a key's order is promised."""
    resume: str = "queue"
    """How a reader finds its place: by `group`, `shared` group, `cursor` or `queue`."""
    dedupe: bool = False
    on_disk: bool = False
    """Whether a full disk is one of its faults."""


def embedded(rig: Rig, *, shared: bool) -> Route:
    """Small segments make for many rolls."""
    a, b = (f"file://{rig.data}/{name}?segment_bytes=1MiB" for name in "ab")
    resume = "shared" if shared else "group"
    return Route(a, a, b, not shared, resume, dedupe=not shared, on_disk=True)


def kafka(rig: Rig) -> Route:
    """Three nodes. A short session lets a killed member's partitions move soon."""
    proxies = [rig.proxy() for _ in range(3)]
    rig.env["KAFKA_PROXIES"] = " ".join(proxy.address for proxy in proxies)
    rig.serve("kafka3", "node1", "node2", "node3", keeps_data=True)
    for proxy, node in zip(proxies, rig.env["ACKLINE_TEST_KAFKA3_PROXIED"].split(","), strict=True):
        proxy.tell(f"forward {node}")
    hosts = ",".join(proxy.address for proxy in proxies)
    a, b = (f"kafka://{hosts}/{name}?session.timeout.ms=4000" for name in "ab")
    for address in (a, b):
        rig.run(rig.ackline, "create", "-q", address, "--shards", 6, "--connect-timeout", "2m")
    return Route(a, a, b, True, "group", on_disk=True)


def aws(rig: Rig, *, fifo: bool) -> Route:
    """SNS to SQS to SQS. The emulator keeps its data in memory, so it is frozen but not killed."""
    rig.serve("aws", "ministack", keeps_data=False)
    server = rig.env["AWS_ENDPOINT_URL"].removeprefix("http://")
    rig.env["AWS_ENDPOINT_URL"] = f"http://{rig.proxy(server).address}"
    a, b = ("a.fifo", "b.fifo") if fifo else ("a", "b")
    rig.run(rig.ackline, "create", "-q", f"sns://{a}?subscription={a}&lease=4s")
    rig.run(rig.ackline, "create", "-q", f"sqs://{b}?lease=4s")
    return Route(f"sns://{a}", f"sqs://{a}", f"sqs://{b}", fifo)


def pubsub(rig: Rig) -> Route:
    """Unordered, since the emulator reorders what it redelivers. It too cannot be killed."""
    rig.serve("pubsub", "pubsub", keeps_data=False)
    rig.env["PUBSUB_EMULATOR_HOST"] = rig.proxy(rig.env["PUBSUB_EMULATOR_HOST"]).address
    rig.env["NO_GCE_CHECK"] = "true"
    a, b = (
        f"pubsub://torture/topic-{name}?subscription=sub-{name}&ordering=false" for name in "ab"
    )
    for address in (a, b):
        rig.run(rig.ackline, "create", "-q", address)
    return Route(a, a, f"{b}&lease=4s", False)


def temporal(rig: Rig) -> Route:
    """The worker that hosts both workflows is killed and frozen as a client is."""
    rig.serve("temporal", "temporal", keeps_data=True)
    server = rig.env["ACKLINE_TEST_TEMPORAL"]
    rig.client("worker", sys.executable, ROOT / "scripts/server/temporal_host.py", server, "a", "b")
    a, b = (f"temporal://{host}/default/{n}" for host in [rig.proxy(server).address] for n in "ab")
    return Route(a, a, b, True, "cursor")


def fila(rig: Rig, *, dialect: str) -> Route:
    """Our double of the server."""
    rig.env["ACKLINE_FILA_DOUBLE"] = str(rig.ackline.with_name("fila-double"))
    rig.serve("fila", dialect, keeps_data=True)
    server = rig.env[f"ACKLINE_TEST_FILA_{dialect.upper()}".removesuffix("_BASE")]
    proxy = rig.proxy(server)
    a, b = (f"fila://{proxy.address}/{name}" for name in "ab")
    for address in (a, b):
        rig.run(rig.ackline, "create", "-q", f"{address}?visibility_timeout=3s")
    return Route(a, a, b, False)


ROUTES: dict[str, Callable[[Rig], Route]] = {
    "embedded": partial(embedded, shared=False),
    "embedded-shared": partial(embedded, shared=True),
    "kafka": kafka,
    "aws": partial(aws, fifo=False),
    "aws-fifo": partial(aws, fifo=True),
    "pubsub": pubsub,
    "temporal": temporal,
    **{f"fila-{name}": partial(fila, dialect=name) for name in ("base", "batch", "binary")},
}
