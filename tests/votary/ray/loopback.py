"""Ray's workers import this first: Serve opens a port on all addresses, and has no option against it."""

from ray._common import tls_utils

_add_port = tls_utils.add_port_to_grpc_server
tls_utils.add_port_to_grpc_server = lambda server, at: _add_port(server, at.replace("[::]", "127.0.0.1"))
