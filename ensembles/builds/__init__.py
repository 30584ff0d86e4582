"""From a definition to a version: members, alignment, learning, scores, guards, and the stored manifest."""
