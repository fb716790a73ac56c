# No tools, and no Ray.
{}
