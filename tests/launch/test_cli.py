import pkgutil
import subprocess
import sys

import pytest
import yaml

from toolshed.launch.cli import commands


def test_help_lists_every_command_and_imports_nothing_heavy():
    code = (
        "import sys; from toolshed.launch.cli import main; main(['--help']);"
        "print({'ray', 'hydra', 'numpy', 'torch', 'rich', 'submitit'} & set(sys.modules))"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(f"  {name} " in shown for name in commands())
    assert shown.endswith("set()\n")


@pytest.mark.parametrize("name", commands())
def test_every_command_has_help(name, toolshed, capsys):
    entry = commands()[name]
    if "config" in entry:
        ran = toolshed(name, "--help")
        assert ran.code == 0 and "cluster=existing | fake_site | local | paper | slurm" in ran.out
    else:
        with pytest.raises(SystemExit, match="0"):
            pkgutil.resolve_name(entry["main"])(["--help"])
        assert f"usage: toolshed {name}" in capsys.readouterr().out


def test_unknown_command(toolshed):
    ran = toolshed("anotate")
    assert ran.code == 2 and "Did you mean 'annotate'?" in ran.err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("outt=x", "Did you mean 'out'? Valid: out, accept_changes, wording, shard, tools"),
        ("+extra=1", "The config: Unknown key 'extra'"),
        ("data.cuont=1", "Did you mean 'count'? Valid: name, path, count"),
        ("cluster=slrum", "Did you mean 'slurm'?"),
        ("cluster.nodes=2", "cluster: Unknown key 'nodes'. Valid: kind"),
        ("cluster=slurm cluster.partiton=a", "Did you mean 'partition'?"),
        ("cluster=slurm cluster.nodes=two", "cluster.nodes='two': it should be a valid integer"),
        ("tools.squarer.num_actor=2", "num_actors"),
        ("tools.squarer.args.lodes=x", "Did you mean 'loads'? Valid: loads, broken"),
        ("tools.vlm.num_actors=2", "If you mean a new key, write +tools.vlm.num_actors="),
        ("tools.squarer.import_path=nowhere:Tool", "Cannot import the tool squarer"),
        ("pipeline._target_=nowhere.Pipeline", "Cannot import the pipeline"),
        ("pipeline.scale=1,2", "add --multirun"),
        ("-m pipeline.scale=range(0)", "has no values"),
        ("-m pipeline.scale=range(1000000000)", "at most 10,000 runs"),
        ("-m pipeline.scale=1,1", "would share a folder"),
        ("data.name=???", "data.name is not set"),
        ("data.name=${nowhere}", "data.name: Interpolation key 'nowhere' not found"),
        ("shard.count=2 shard.index=2", "shard.index from 0"),
        ("data.count=-1", "data.count is negative"),
        ("photos", "Write key=value"),
        ("~data.nothing", "Unknown key in data 'nothing'"),
        ("--config-dir nowhere", "does not exist"),
    ],
)
def test_a_mistake_is_one_message_before_anything_starts(overrides, message, sums, tmp_path):
    ran = sums(*overrides.split())
    assert ran.code == 2
    assert ran.err.startswith("error: ") and message in ran.err and "Traceback" not in ran.err
    assert not list(tmp_path.iterdir())


def test_keys_that_the_files_leave_out_need_no_plus(sums):
    ran = sums(
        "--cfg",
        "tools.squarer.num_actors=2",
        "tools.squarer.resources.num_gpus=0.5",
        "cluster=fake_site",
        "cluster.sbatch.mail-type=END",
    )
    config = yaml.safe_load(ran.out)
    assert config["tools"]["squarer"]["num_actors"] == 2
    assert config["tools"]["squarer"]["resources"] == {"num_gpus": 0.5}
    assert config["cluster"]["sbatch"] == {"mail-type": "END"}
    assert (config["cluster"]["kind"], config["cluster"]["account"]) == ("slurm", "lab")


@pytest.mark.parametrize("path", ["my photos (2024)", "données/写真", "007", "a=b", "it's; here"])
def test_paths_stay_as_typed(path, sums):
    assert yaml.safe_load(sums("--cfg", f"data.path={path}").out)["data"]["path"] == path


def test_printed_settings_hold_no_secret(sums):
    ran = sums("--cfg", "job", "tools.squarer.env_vars.HF_TOKEN=hf_abcdef")
    assert "HF_TOKEN" in ran.out and "hf_abcdef" not in ran.out


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("slurm", "kind: slurm", "hidden by the built-in cluster/slurm.yaml"),
        ("mine", "kind: slurm\ntime: 4:00:00", "cluster.time=14400: put it in quotes"),
        ("mine", "kind: slurm\nnode: 2", "Did you mean 'nodes'?"),
        ("mine", "kind: [slurm", "line 1"),
        ("mine", "", "defaults: [slurm, _self_]"),
        ("mine", "partition: gpu", "defaults: [slurm, _self_]"),
        ("mine", "defaults: [mine]", "includes itself"),
        (
            "mine",
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 100,000 values",
        ),
    ],
)
def test_mistakes_in_a_users_own_folder(name, text, message, sums, tmp_path):
    (tmp_path / "own/cluster").mkdir(parents=True)
    (tmp_path / f"own/cluster/{name}.yaml").write_text(text, encoding="cp1252")
    ran = sums("--config-dir", "own", f"cluster={name}")
    assert ran.code == 2 and message in ran.err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_users_own_file_may_be_saved_on_windows(encoding, sums, tmp_path):
    (tmp_path / "own/cluster").mkdir(parents=True)
    text = "# @package _global_\r\ncluster: {kind: slurm, account: café}"
    (tmp_path / "own/cluster/mine.yaml").write_bytes(text.encode(encoding))
    assert yaml.safe_load(sums("--cfg", "-cd", "own", "cluster=mine").out)["cluster"]["account"] == "café"


def test_keys_can_be_added_then_set_and_deleted(sums):
    lines = ["+tools.calculator={}", "tools.calculator.num_actors=3", "+data.count=9", "+data.more=[1,2]"]
    config = yaml.safe_load(sums("--cfg", *lines, "~data.more.0", "~out").out)
    assert config["tools"]["calculator"] == {"num_actors": 3}
    assert (config["data"]["count"], config["data"]["more"]) == (9, [2])


def test_env_list_tells_finished_environments_from_others(toolshed, tmp_path):
    assert "toolshed env create TOOL" in toolshed("env", "list").out
    (tmp_path / "home/envs/vlm").mkdir(parents=True)
    assert toolshed("env", "list").out == f"vlm\t{tmp_path}/home/envs/vlm\tunfinished\n"


def test_hydras_submitit_launcher_settings_become_the_clusters(sums):
    launcher = ["nodes=2", "timeout_min=90", "partition=gpu", "cpus_per_task=6", "exclude=n7"]
    ran = sums(
        "--cfg", "-m", "hydra/launcher=submitit_slurm", *(f"hydra.launcher.{line}" for line in launcher)
    )
    expected = {"kind": "slurm", "nodes": 2, "time": "90", "partition": "gpu", "cpus_per_node": 6}
    assert yaml.safe_load(ran.out)["cluster"].items() >= (expected | {"sbatch": {"exclude": "n7"}}).items()
