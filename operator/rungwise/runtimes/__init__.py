"""How an attempt runs."""
