"""What several calls share about one object: its headers, conditions, parts and sealing."""
