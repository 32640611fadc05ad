"""The process that `up` becomes: it keeps this host's daemons running."""
