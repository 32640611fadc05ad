"""The admin API, the dashboard and the metrics. It keeps nothing that matters, and is on no data path."""
