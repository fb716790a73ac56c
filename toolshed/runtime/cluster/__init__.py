"""Starting and finding Ray clusters, and placing workers on their GPUs."""
