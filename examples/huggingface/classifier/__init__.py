"""A small Transformer that learns whether a sequence has more low tokens than high ones."""
