"""Finding the stored views that are worth comparing with a query."""
