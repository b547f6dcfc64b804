"""Carries decisions out through a Backend."""
