"""What a tool's author uses, and what runs a tool's methods. Nothing here knows of Ray."""
