"""Settings and the GPU packing, with no cluster."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from toolshed import ConfigError
from toolshed.runtime.cluster.planner import Node, plan
from toolshed.runtime.config import parse_tool_configs


def tools(**configs):
    return parse_tool_configs({name: config | {"import_path": "a:B"} for name, config in configs.items()})


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ({"sam2": {"num_actor": 2}}, "sam2: Unknown key 'num_actor'. Did you mean 'num_actors'"),
        (
            {"sam2": {"resources": {"gpus": 1}}},
            "sam2.resources: Unknown key 'gpus'.*Valid: num_cpus, num_gpus",
        ),
        ({"sam2": {"num_actors": 0}}, "sam2.num_actors=0: it should be greater than 0"),
        ({"sam2": {"num_actors": 3, "max_actors": 2}}, "below num_actors"),
        ({"sam2": {"resources": {"num_gpus": 1.5}}}, "whole number"),
        ({"sam2": {"python": "a", "conda_env": "b"}}, "only one of"),
        ({"sam3": {}}, "Did you mean 'sam2'.*import_path"),
        ({"mine": {"import_path": "mine"}}, "'module:Class'"),
        (["sam2"], "maps tool names"),
    ],
)
def test_a_bad_config_names_the_key(configs, message):
    with pytest.raises(ConfigError, match=message):
        parse_tool_configs(configs)


def test_configs_may_come_from_hydra_and_hold_nulls():
    raw = OmegaConf.create({"sam2": {"conda_env": None, "args": {"a": [1], "b": None}}, "greeting": None})
    configs = parse_tool_configs(raw)
    assert configs["sam2"].args == {"a": [1], "b": None} and type(configs["sam2"].args["a"]) is list
    assert configs["greeting"].num_actors == 1


def test_cards_are_packed_by_memory_whatever_the_fractions_say():
    configs = tools(
        molmo={"gpu_memory_gb": 35, "num_actors": 3, "resources": {"num_gpus": 0.1}}, sam={"gpu_memory_gb": 2}
    )
    layout = plan(configs, [Node("a", 8, 8, 80)])
    assert layout.gpus == 2
    assert "a, card 0: molmo 35 GB + molmo 35 GB + sam 2 GB = 72 GB of 80 GB" in layout.describe()
    assert plan(configs, [Node("a", 8, 8, 80)], spread=True).gpus == 4


def test_a_layout_that_cannot_fit_is_refused_with_its_sums():
    configs = tools(big={"gpu_memory_gb": 30, "max_actors": 3})  # 90 GB of 96, but one to a card
    with pytest.raises(ConfigError, match=r"(?s)big 3 × 30 GB; 90 GB in all.*a 2 × 48 GB.*30 GB of 48 GB"):
        plan(configs, [Node("a", 8, 2, 48)])
    with pytest.raises(ConfigError, match="no GPU"):
        plan(configs, [Node("laptop", 2)])
    with pytest.raises(ConfigError, match="no card has room"):
        plan(configs, [Node("a", 8, 8, 24)])


def test_a_replica_with_several_cards_gets_them_on_one_node():
    configs = tools(wide={"gpu_memory_gb": 100, "resources": {"num_gpus": 2}}, small={"gpu_memory_gb": 1})
    layout = plan(configs, [Node("a", 8, 1, 80), Node("b", 8, 2, 80)])
    assert {slot.tool: slot.node.name for slot in layout.slots} == {"wide": "b", "small": "a"}
    assert layout.gpus == 3


def test_cpus_are_shared_when_there_are_too_few_and_spread_over_nodes():
    configs = tools(a={"num_actors": 4, "resources": {"num_cpus": 2}})
    assert plan(configs, [Node("laptop", 2)]).shares_cpus
    layout = plan(configs, [Node("a", 4), Node("b", 4)])
    assert not layout.shares_cpus
    assert sorted(slot.node.name for slot in layout.slots) == ["a", "a", "b", "b"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 48), min_size=1, max_size=12), st.integers(1, 8), st.booleans())
def test_no_card_is_ever_overfilled(sizes, cards, spread):
    configs = tools(**{f"t{n}": {"gpu_memory_gb": size} for n, size in enumerate(sizes)})
    try:
        layout = plan(configs, [Node("a", 1, cards, 48)], spread=spread)
    except ConfigError:
        assert sum(sizes) > cards * 24  # first fit leaves at most one card half empty
        return
    assert sorted(slot.tool for slot in layout.slots) == sorted(configs)
    assert len(layout.cards) <= cards
    assert all(sum(configs[slot.tool].gpu_memory_gb for slot in card.slots) <= 48 for card in layout.cards)
