"""The Python client of a running server, on which the commands are built."""

from votary.client.calls import ChangeOptions, Client
from votary.client.connection import ReplyError

__all__ = ["ChangeOptions", "Client", "ReplyError"]
