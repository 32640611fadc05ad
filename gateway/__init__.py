"""Front ends that speak other systems' protocols: protocol in, library calls out."""
