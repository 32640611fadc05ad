"""What commands share: options, paths and sizes as people type them, output and progress."""
