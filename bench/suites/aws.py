"""SQS and SNS beside a batched boto3 loop, against a canned responder.

The emulator is slower than either client, so it would hide the difference. Our figures are those of
the whole command, and boto3's those of its loop alone.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

from harness import ROOT, Bench, Sample, cpu, rate

PEERS = ROOT / "bench/peers"
QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/bench"
TOPIC = "arn:aws:sns:us-east-1:123456789012:bench"


@dataclass(frozen=True)
class Job:
    """One way of moving messages. `action` is the call that finishes with a message."""

    title: str
    mode: str
    address: str
    action: str


SEND = Job("SQS send", "send", QUEUE, "SendMessageBatch")
RECEIVE = Job("SQS receive and delete", "receive", QUEUE, "DeleteMessageBatch")
PUBLISH = Job("SNS publish", "publish", TOPIC, "PublishBatch")


def move(bench: Bench, job: Job, client: str, count: int, delay: float) -> Sample:
    """Runs one client against a new responder, which counts what was moved."""
    lines, reads = bench.messages(count), job is RECEIVE
    command: list[str | os.PathLike[str]] = [
        sys.executable,
        PEERS / "aws_responder.py",
        str(delay),
    ]
    command.append(lines if reads else os.devnull)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout
        endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
        env = {f"AWS_ENDPOINT_URL{service}": endpoint for service in ["", "_SQS", "_SNS"]}
        env |= dict.fromkeys(
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], "test"
        )
        env |= dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], "us-east-1")
        env |= {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        }
        run = partial(bench.run, stdin=lines, env=env)
        if client == "boto3":
            usage = run([sys.executable, PEERS / "aws_boto3.py", job.mode, job.address, count])
            wall, cpu_time = map(float, usage.output.splitlines()[-1].split())
        else:
            if reads:
                usage = run([bench.ackline, "read", job.address, "--ack", "-n", count])
            else:
                usage = run(
                    [
                        bench.ackline,
                        "write",
                        job.address,
                        "-X",
                        "allow_no_subscription=true",
                    ]
                )
            wall, cpu_time = usage.wall, usage.cpu
        seen = json.loads(server.communicate()[0])
    moved = seen["messages"][job.action]
    per_ten = {action: 10 * requests / moved for action, requests in seen["requests"].items()}
    return Sample(moved, wall, cpu_time, usage.peak_mib, per_ten)


def compare(
    bench: Bench, title: str, job: Job, counts: tuple[int, int], delay: float
) -> list[list[Sample]]:
    """Our samples and boto3's. The slower client moves fewer messages, to keep the run short."""
    cases = {}
    for client, count in zip(["ackline", "boto3"], counts, strict=True):
        count = 10 * bench.scaled(count // 10)
        cases[client] = (count, partial(move, bench, job, client, count, delay))
    return list(bench.compare(title, cases).values())


def run(bench: Bench) -> None:
    """CPU with replies that come at once, and rate and requests with ones that take 20 ms."""
    for job in [SEND, RECEIVE, PUBLISH]:
        if bench.wants(title := f"{job.title}, CPU"):
            ours, peer = compare(bench, title, job, (40_000, 5000), 0)
            bench.ratio(
                f"{title} a message / boto3",
                ours,
                peer,
                cpu,
                at_most=0.2,
                chart=f"{job.title} / boto3",
            )
    for job in [SEND, RECEIVE]:
        if bench.wants(title := f"{job.title} at 20 ms"):
            ours, peer = compare(bench, title, job, (10_000, 500), 0.02)
            bench.ratio(f"{title}, rate / boto3", ours, peer, rate, at_least=5)
            for action in [job.action] + ["ReceiveMessage"] * (job is RECEIVE):
                calls = [sample.extra[action] for sample in ours]
                bench.figure(f"{action} requests for ten messages", calls, at_most=1.1)
