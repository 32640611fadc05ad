"""The admin API, one module for each family of routes."""
