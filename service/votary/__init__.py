"""The Votary service: HTTP, the store, experiments and the command line."""

__version__ = "0.1.0"
