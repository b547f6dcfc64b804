"""What happens next to a Tuning and its trials. Pure, and it sees attempts, never pods."""
