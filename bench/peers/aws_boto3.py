"""A boto3 loop that moves ten messages with each call.

Usage: aws_boto3.py send|publish|receive URL_OR_ARN COUNT

It sends the lines of its input, or prints what it receives. It ends with a line of the wall and CPU
seconds that the loop took, which leaves out starting Python and building the client.
"""

import sys
import time
from itertools import islice

import boto3  # type: ignore[import-untyped]

mode, address, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
client = boto3.client("sns" if mode == "publish" else "sqs")
wall, cpu = time.perf_counter(), time.process_time()
for _ in range(0, count, 10):
    if mode == "receive":
        received = client.receive_message(
            QueueUrl=address,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=20,
            MessageAttributeNames=["All"],
        )["Messages"]
        sys.stdout.writelines(message["Body"] + "\n" for message in received)
        entries = [
            {"Id": str(i), "ReceiptHandle": m["ReceiptHandle"]} for i, m in enumerate(received)
        ]
        reply = client.delete_message_batch(QueueUrl=address, Entries=entries)
    elif mode == "send":
        lines = enumerate(islice(sys.stdin, 10))
        entries = [{"Id": str(i), "MessageBody": line[:-1]} for i, line in lines]
        reply = client.send_message_batch(QueueUrl=address, Entries=entries)
    else:
        lines = enumerate(islice(sys.stdin, 10))
        entries = [{"Id": str(i), "Message": line[:-1]} for i, line in lines]
        reply = client.publish_batch(TopicArn=address, PublishBatchRequestEntries=entries)
    if reply["Failed"]:
        sys.exit(f"entries failed: {reply['Failed']}")
print(time.perf_counter() - wall, time.process_time() - cpu)
