"""The one path from a decoded request to its reply, which every protocol shares."""
