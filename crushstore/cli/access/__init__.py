"""Commands on users, keys and links."""
