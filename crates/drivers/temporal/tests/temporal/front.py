"""Stands in front of the test server as a hosted Temporal would: with TLS, and wanting proof.

It writes its certificate and key into a folder, and prints two ports. The first wants the API key
`test-key` and the namespace header. The second wants that same certificate from the client.
"""

import datetime
import ipaddress
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

upstream = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])


def serve(path, body, context):
    headers = dict(context.invocation_metadata())
    proof = (headers.get("authorization"), headers.get("temporal-namespace"))
    if proof != ("Bearer test-key", "default") and not context.peer_identities():
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "Request unauthorized.")
    try:
        return upstream.unary_unary(path)(body, 60)
    except grpc.RpcError as error:
        return context.abort(error.code(), error.details())


class Everything(grpc.GenericRpcHandler):
    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(
            lambda body, context: serve(details.method, body, context)
        )


secret, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
name, day = x509.Name.from_rfc4514_string("CN=front"), datetime.timedelta(days=1)
host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
builder = x509.CertificateBuilder(name, name, secret.public_key(), 1, now - day, now + day)
pem = serialization.Encoding.PEM
cert = builder.add_extension(host, critical=False).sign(secret, hashes.SHA256()).public_bytes(pem)
key = secret.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
Path(sys.argv[2], "cert.pem").write_bytes(cert)
Path(sys.argv[2], "key.pem").write_bytes(key)

server = grpc.server(ThreadPoolExecutor(8), [Everything()])
ports = [
    server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, cert)], *clients))
    for clients in [(), (cert, True)]
]
server.start()
print(*ports, flush=True)
sys.stdin.read()
os._exit(0)
