"""Opens stored Tunings, and checks that a spec can run."""
