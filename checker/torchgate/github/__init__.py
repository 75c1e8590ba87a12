"""GitHub: the REST client, events, the sticky comment, artifacts and workflow commands."""
