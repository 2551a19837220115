"""Stands in front of the test server and does what only the real service would.

It enforces the limits that emulators do not, fails calls on request, and with --tls wants a token
from its own token endpoint. It prints one JSON line of addresses, then answers each JSON line on
its standard input: a rule to add, or {} for the calls so far.
"""

import datetime
import http.server
import ipaddress
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf.any_pb2 import Any
from google.pubsub_v1 import types
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

UNLIMITED = [("grpc.max_receive_message_length", -1)]
upstream = grpc.insecure_channel(os.environ["PUBSUB_EMULATOR_HOST"], UNLIMITED)
lock = threading.Lock()
rules, calls, tokens = [], [], []


def broken_limit(body):
    messages = types.PublishRequest.pb().FromString(body).messages
    attributes = [pair for message in messages for pair in message.attributes.items()]
    limits = {
        "request size": len(body) <= 10_000_000,
        "message count": 1 <= len(messages) <= 1000,
        "one ordering key": len({m.ordering_key for m in messages}) <= 1,
        "ordering key size": all(len(m.ordering_key.encode()) <= 1024 for m in messages),
        "empty message": all(m.data or m.attributes for m in messages),
        "attribute count": all(len(m.attributes) <= 100 for m in messages),
        "attribute name": all(
            1 <= len(name.encode()) <= 256 and not name.lower().startswith("goog")
            for name, _ in attributes
        ),
        "attribute value": all(len(value.encode()) <= 1024 for _, value in attributes),
    }
    return next((name for name, kept in limits.items() if not kept), None)


def take_rule(method, body):
    for rule in rules:
        if rule["method"] == method and rule["times"] and rule.get("holding", "").encode() in body:
            rule["times"] -= 1
            return rule
    return None


def fail_first_ack_id(rule, body, forward, context):
    request = types.AcknowledgeRequest.pb().FromString(body)
    failed = request.ack_ids.pop(0)
    if request.ack_ids:
        forward(request.SerializeToString())
    detail = Any()
    causes = {failed: rule["first_ack_id"]}
    detail.Pack(error_details_pb2.ErrorInfo(reason="EXACTLY_ONCE_ACKID_FAILURE", metadata=causes))
    status = status_pb2.Status(code=code_pb2.Code.Value(rule["code"]), details=[detail])
    context.abort_with_status(rpc_status.to_status(status))


def serve(path, body, context):
    method = path.rpartition("/")[2]
    token = dict(context.invocation_metadata()).get("authorization")
    with lock:
        rule = take_rule(method, body)
        calls.append({"method": method, "token": token})

    def forward(request):
        try:
            return upstream.unary_unary(path)(request, min(context.time_remaining(), 60))
        except grpc.RpcError as error:
            return context.abort(error.code(), error.details())

    if "--tls" in sys.argv and token not in tokens:
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "no valid token")
    if rule and "first_ack_id" in rule:
        fail_first_ack_id(rule, body, forward, context)
    while rule and rule["code"] == "SILENCE" and context.is_active():
        time.sleep(0.05)
    if rule:
        context.abort(getattr(grpc.StatusCode, rule["code"], grpc.StatusCode.CANCELLED), "scripted")
    if method == "Publish" and (limit := broken_limit(body)):
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, limit)
    return forward(body)


class Everything(grpc.GenericRpcHandler):
    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(
            lambda body, context: serve(details.method, body, context)
        )


class Tokens(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        revoked = b"revoked" in self.rfile.read(int(self.headers["content-length"]))
        token = f"token-{len(tokens)}"
        tokens.append(f"Bearer {token}")
        granted = {"access_token": token, "token_type": "Bearer", "expires_in": 3600}
        self.send_response(400 if revoked else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"error": "invalid_grant"} if revoked else granted).encode())

    def log_message(self, *_):
        pass


def certificate():
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=front"), datetime.timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain), signed.public_bytes(
        pem
    )


server = grpc.server(ThreadPoolExecutor(48), [Everything()], options=UNLIMITED)
if "--tls" in sys.argv:
    pair = certificate()
    Path(sys.argv[-1]).write_bytes(pair[1])
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    issuer = http.server.HTTPServer(("127.0.0.1", 0), Tokens)
    threading.Thread(target=issuer.serve_forever, daemon=True).start()
    addresses = {
        "endpoint": f"https://127.0.0.1:{port}",
        "token_uri": f"http://127.0.0.1:{issuer.server_port}/token",
    }
else:
    addresses = {"endpoint": f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"}
server.start()
print(json.dumps(addresses), flush=True)
for line in sys.stdin:
    with lock:
        if rule := json.loads(line):
            rules.append(rule)
        print(json.dumps(calls), flush=True)
os._exit(0)
