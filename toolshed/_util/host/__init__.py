"""What this machine offers a process: its cards, its proxies and its libraries' versions."""
