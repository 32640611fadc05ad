"""The arithmetic on one file: its bytes, edits, locks and attributes."""
