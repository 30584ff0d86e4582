"""The Votary service: HTTP, the store, experiments and the command line."""
