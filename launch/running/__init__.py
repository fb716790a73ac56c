"""Running pipelines and servers on the machine at hand."""
