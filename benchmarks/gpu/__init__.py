"""GPU time for the same searches in Rungwise, Ray Tune and a plain loop, on one machine."""
