"""What the vision tools share."""
