"""The HTTP transport below the routes: connections, request limits and uploads."""
