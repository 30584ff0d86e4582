"""The Python client of a running server, on which the commands are built."""

from votary.client.calls import Client
from votary.client.changes import ChangeOptions
from votary.client.connection import ReplyError

__all__ = ["ChangeOptions", "Client", "ReplyError"]
