"""Answers SQS and SNS calls with canned successes, after a delay.

Usage: aws_responder.py DELAY_SECONDS MESSAGES_FILE

It prints its port, and hands out each line of the file once. When its input ends it prints, as
JSON, how many requests and messages it saw for each action.
"""

import asyncio
import json
import sys
from collections import Counter
from hashlib import md5
from pathlib import Path
from typing import Any

DELAY = float(sys.argv[1])
ID = "0b0e7a52-5c1d-4f0e-9a41-6f2d3c4b5a69"
RECEIPT_BYTES = 400  # About the length of Amazon's.

requests: Counter[str] = Counter()
messages: Counter[str] = Counter()
unacked: set[str] = set()


def delivery(number: int, body: str) -> str:
    """One message of a receive's reply."""
    receipt = str(number).rjust(RECEIPT_BYTES, "A")
    unacked.add(receipt)
    return json.dumps(
        {
            "MessageId": f"{ID[:-12]}{number:012}",
            "ReceiptHandle": receipt,
            "Body": body,
            "MD5OfBody": md5(body.encode()).hexdigest(),
            "Attributes": {
                "ApproximateReceiveCount": "1",
                "SentTimestamp": "1700000000000",
            },
        }
    )


waiting = [delivery(*line) for line in enumerate(Path(sys.argv[2]).read_text().splitlines())]


def sqs(action: str, call: dict[str, Any]) -> str:
    """The reply to a call of SQS."""
    entries = call.get("Entries", [])
    requests[action] += 1
    match action:
        case "GetQueueAttributes":
            return '{"Attributes": {"VisibilityTimeout": "30"}}'
        case "ReceiveMessage":
            taken = [waiting.pop() for _ in range(min(call["MaxNumberOfMessages"], len(waiting)))]
            return f'{{"Messages": [{",".join(taken)}]}}'
        case "SendMessageBatch":
            messages[action] += len(entries)
            fields = {"MessageId": ID, "MD5OfMessageBody": "0" * 32}
        case "DeleteMessageBatch":
            deleted = unacked.intersection(entry["ReceiptHandle"] for entry in entries)
            unacked.difference_update(deleted)
            messages[action] += len(deleted)
            fields = {}
        case _:
            fields = {}
    return json.dumps({"Successful": [{"Id": e["Id"], **fields} for e in entries], "Failed": []})


def sns(form: str) -> str:
    """The reply to a call of SNS."""
    fields = dict(pair.split("=") for pair in form.split("&"))
    action, result = fields["Action"], "<Attributes/>"
    requests[action] += 1
    if action == "PublishBatch":
        ids = [value for name, value in fields.items() if name.endswith(".Id")]
        messages[action] += len(ids)
        members = "".join(f"<member><Id>{i}</Id><MessageId>{ID}</MessageId></member>" for i in ids)
        result = f"<Successful>{members}</Successful><Failed/>"
    return f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answers one connection until it closes."""
    try:
        while True:
            lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[1:-1]
            headers = {n.lower(): v for n, _, v in (line.partition(": ") for line in lines)}
            body = await reader.readexactly(int(headers["content-length"]))
            action = headers.get("x-amz-target", "").removeprefix("AmazonSQS.")
            reply = (sqs(action, json.loads(body)) if action else sns(body.decode())).encode()
            if DELAY:
                await asyncio.sleep(DELAY)
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(reply), reply))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    """Serves until standard input ends."""
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    print(json.dumps({"requests": requests, "messages": messages}))


asyncio.run(main())
