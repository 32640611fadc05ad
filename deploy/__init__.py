"""The supervisor behind `up`, joining hosts, and systemd units."""
