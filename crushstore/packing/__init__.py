"""Cold chunks, compressed and cut into fragments: their forms, where fragments belong, and reading them back."""
