"""From Hydra's overrides to checked settings."""
