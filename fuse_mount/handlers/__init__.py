"""One module for each family of the kernel's requests."""
