"""Packing cold data in the background, holding fragments, and keeping them whole and in their places."""
