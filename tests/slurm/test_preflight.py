"""The preflight's own job, on the two nodes of the test bed."""

import re

import pytest

from tests.slurm.bed import ON_SLURM, SUMS

pytestmark = pytest.mark.slow


def test_one_job_proves_the_links_calls_each_tool_and_lists_the_problems(bed):
    tools = ["+tools.squarer.args.broken=true", "+tools.greeting={}"]
    command = ["preflight", *SUMS, "out=run", *ON_SLURM, "cluster.nodes=2", "data.count=-1", *tools]
    text = bed.toolshed(*command).finish(1)
    assert re.search(r"ok +node1 +reaches node2", text) and re.search(r"ok +node2 +reaches node1", text), text
    assert re.search(r"ok +greeting +\w+ answered", text)
    assert re.search(r"(?s)2 problem\(s\) found:\n1\. pipeline: data.count.*2\. squarer: .*corrupt", text)
    assert not (bed.folder / "run").exists()
    bed.assert_clean()
