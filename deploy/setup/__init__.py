"""Making a cluster's folder, its disks and its ports."""
