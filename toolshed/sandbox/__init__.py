"""Python that nobody has read, run where it can do no harm. docs/security.md has the security model.

Outside: `kernel` drives one namespace, `launcher` starts the sandbox, `bridge` serves its tool calls.
Inside: `server` forks a confined process per kernel, in which `interpreter` runs the code.
For the persistent tool, `forkserver` makes many sandboxes cheaply, `notebook` reports on each cell from
inside, and `cell` lets one wait for a tool without occupying the worker.
Between them travel the messages of `toolshed.values.safe`.
"""


def check() -> None:
    """Start a sandbox and stop it, or raise `StartError` with the cause and the fix."""
    from toolshed.sandbox.launcher import Sandbox
    from toolshed.sandbox.limits import SandboxLimits

    Sandbox.start(SandboxLimits()).close()
