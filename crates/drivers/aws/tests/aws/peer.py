"""Runs boto3 calls for the tests: a JSON request a line in, a JSON reply a line out."""

import base64
import functools
import json
import sys

import boto3


def revive(fields):
    return base64.b64decode(fields["base64"]) if fields.keys() == {"base64"} else fields


def portable(value):
    return {"base64": base64.b64encode(value).decode()}


client = functools.cache(boto3.client)
for line in sys.stdin:
    service, method, arguments = json.loads(line, object_hook=revive)
    reply = getattr(client(service), method)(**arguments)
    print(json.dumps(reply, default=portable), flush=True)
