"""The methods that run on objects. Importing this package registers them all."""
