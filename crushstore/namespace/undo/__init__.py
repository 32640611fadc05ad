"""Getting back what was deleted or changed: from the trash, a snapshot or old versions."""
