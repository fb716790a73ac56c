"""What this machine offers a process: its cards and its proxies."""
