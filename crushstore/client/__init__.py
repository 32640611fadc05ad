"""The native client: finds the primary, batches and retries."""

from crushstore.client.client import DEADLINE_SECONDS, Client

__all__ = ["DEADLINE_SECONDS", "Client"]
