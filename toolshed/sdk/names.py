"""A function's two spellings: `tool.method`, and `tool__method` for APIs that forbid dots in names."""


def dotted(name: str) -> str:
    """`tool.method`, from either spelling. The tool's name ends at the first separator."""
    return name if "." in name else name.replace("__", ".", 1)


def underscored(name: str) -> str:
    """`tool__method`, from either spelling."""
    return name.replace(".", "__")


def spelled_like(name: str, example: str) -> str:
    """`name` in the spelling of `example`, so that a model is answered in the one that it used."""
    return underscored(name) if "__" in example else name
