"""What the real and the mock robot share."""
