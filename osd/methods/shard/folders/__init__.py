"""The methods that only a bucket placed by folder has."""
