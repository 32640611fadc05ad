"""The FUSE protocol: mounting, the kernel's messages, and errnos."""
