"""Where each worker goes. Ray's GPU fractions limit nothing, so the packing is worked out here, in GB."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from toolshed.errors import ConfigError
from toolshed.runtime.config import ToolConfig

_SLACK = 1e-9


@dataclass(frozen=True)
class Node:
    """What a machine has free. `gpus` may end in a part of a card; `gpu_memory_gb` is one card's."""

    name: str
    cpus: float
    gpus: float = 0
    gpu_memory_gb: float | None = None


@dataclass
class Slot:
    """The place of one replica."""

    tool: str
    node: Node
    cpus: float
    gpus: float = 0


@dataclass
class Card:
    """One GPU, or the whole GPUs of a replica that needs several."""

    node: Node
    capacity: float
    slots: list[Slot] = field(default_factory=list)

    @property
    def used(self) -> float:
        return sum(slot.gpus for slot in self.slots)


@dataclass
class Plan:
    slots: list[Slot]
    cards: list[Card]
    shares_cpus: bool  # the tools ask for more CPUs than there are, so none is reserved

    @property
    def gpus(self) -> int:
        """How many cards the tools use."""
        return sum(math.ceil(card.used - _SLACK) for card in self.cards)

    def describe(self) -> str:
        lines = _describe_cards(self.cards) or ["No tool needs a GPU."]
        if self.shares_cpus:
            lines.append("The tools ask for more CPUs than there are, and will share them.")
        return "\n".join(lines)


def plan(configs: Mapping[str, ToolConfig], nodes: Sequence[Node], *, spread: bool = False) -> Plan:
    """Place every replica, up to `max_actors`, or raise `ConfigError` with the sums.

    Replicas are packed largest first onto the fewest cards. With `spread` they use every card if they can.
    """
    if not nodes:
        raise ConfigError("The cluster has no node that may host tools.")
    replicas = [(name, config) for name, config in configs.items() for _ in range(config.most_actors)]
    on_gpu = [replica for replica in replicas if _needs_gpu(replica[1])]
    try:
        cards = _pack(on_gpu, nodes, spread)
    except ConfigError:
        cards = _pack(on_gpu, nodes, False)
    slots = [slot for card in cards for slot in card.slots]
    for name, config in sorted(replicas, key=lambda replica: -replica[1].resources.num_cpus):
        if not _needs_gpu(config):
            slots.append(Slot(name, _roomiest(nodes, slots, name), config.resources.num_cpus))
    shares_cpus = any(_free_cpus(node, slots) < -_SLACK for node in nodes)
    return Plan(slots, cards, shares_cpus)


def _needs_gpu(config: ToolConfig) -> bool:
    return bool(config.resources.num_gpus or config.gpu_memory_gb)


def _share(config: ToolConfig, node: Node) -> float:
    """The cards that a replica takes on this node: what it asks of Ray, or what its memory needs."""
    asked = config.resources.num_gpus
    if not node.gpu_memory_gb:
        return asked or 1
    needed = config.gpu_memory_gb / node.gpu_memory_gb
    return math.inf if needed > max(asked, 1) + _SLACK else max(asked, needed)


def _pack(replicas: list[tuple[str, ToolConfig]], nodes: Sequence[Node], spread: bool) -> list[Card]:
    cards = [
        Card(node, min(1, node.gpus - index))
        for node in nodes
        for index in range(math.ceil(node.gpus - _SLACK))
    ]
    largest = max(nodes, key=lambda node: node.gpu_memory_gb or 0)
    for name, config in sorted(replicas, key=lambda replica: -_share(replica[1], largest)):
        if config.resources.num_gpus > 1:
            _join_cards(cards, config)
        fitting = [card for card in cards if card.used + _share(config, card.node) <= card.capacity + _SLACK]
        if not fitting:
            raise ConfigError(_refusal(name, config, replicas, nodes, cards))
        card = min(fitting, key=lambda card: card.used) if spread else fitting[0]
        card.slots.append(Slot(name, card.node, config.resources.num_cpus, _share(config, card.node)))
    return [card for card in cards if card.slots]


def _join_cards(cards: list[Card], config: ToolConfig) -> None:
    """Make one card of several empty ones on a node, if any node has enough."""
    count = int(config.resources.num_gpus)
    for node in dict.fromkeys(card.node for card in cards):
        empty = [
            i for i, card in enumerate(cards) if card.node == node and card.capacity == 1 and not card.slots
        ]
        if len(empty) >= count and _share(config, node) == count:
            cards[empty[0]].capacity = count
            for index in reversed(empty[1:count]):
                del cards[index]
            return


def _free_cpus(node: Node, slots: list[Slot]) -> float:
    return node.cpus - sum(slot.cpus for slot in slots if slot.node == node)


def _roomiest(nodes: Sequence[Node], slots: list[Slot], tool: str) -> Node:
    def room(node: Node) -> tuple[float, int, int]:
        here = [slot.tool for slot in slots if slot.node == node]
        return _free_cpus(node, slots), -here.count(tool), -len(here)

    return max(nodes, key=room)


def _amount(share: float, node: Node) -> str:
    return f"{share * node.gpu_memory_gb:.4g} GB" if node.gpu_memory_gb else f"{share:.3g} GPU"


def _describe_cards(cards: list[Card]) -> list[str]:
    return [
        f"{card.node.name}, card {[other.node for other in cards[:index]].count(card.node)}: "
        + " + ".join(f"{slot.tool} {_amount(slot.gpus, card.node)}" for slot in card.slots)
        + f" = {_amount(card.used, card.node)} of {_amount(card.capacity, card.node)}"
        for index, card in enumerate(cards)
        if card.slots
    ]


def _refusal(
    name: str,
    config: ToolConfig,
    replicas: list[tuple[str, ToolConfig]],
    nodes: Sequence[Node],
    cards: list[Card],
) -> str:
    def wanted(config: ToolConfig) -> str:
        parts = (config.gpu_memory_gb, "GB"), (config.resources.num_gpus, "GPU")
        return " and ".join(f"{amount:g} {unit}" for amount, unit in parts if amount)

    asked = ", ".join(f"{tool} {each.most_actors} × {wanted(each)}" for tool, each in dict(replicas).items())
    memory = sum(each.gpu_memory_gb for _, each in replicas)
    free = ", ".join(
        f"{node.name} {node.gpus:g} × {f'{node.gpu_memory_gb:g} GB' if node.gpu_memory_gb else 'GPU'}"
        for node in nodes
        if node.gpus
    )
    return "\n".join(
        [
            f"The tools do not fit the GPUs: no card has room for {name} ({wanted(config)}).",
            f"Asked: {asked}" + (f"; {memory:g} GB in all." if memory else "."),
            f"Free: {free or 'no GPU'}.",
            *_describe_cards(cards),
            "Lower num_actors, max_actors, num_gpus or gpu_memory_gb, add GPUs, or use a CPU tool set.",
        ]
    )
