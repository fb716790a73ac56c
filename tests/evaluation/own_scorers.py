"""A user's own module of scorers, with their own table and a fake model that answers it."""

import asyncio
from collections import Counter

from tests.evaluation.tables import data_uri, write_rows

#: The things in order, what a mistake costs, the model's answer, and the reward that `ordering` gives.
ROWS = [
    ("cup, jug, pan", 0.25, "cup, jug, pan", 1.0),
    ("jug, cup, pan", 0.125, "cup, jug, pan", 0.75),
    ("pan, cup, jug", 0.25, "cup, jug, pan", 0.25),
    ("cup, pan, jug", 0.5, "", 0.0),
]
replies_given = Counter()


def ordering(sample):
    """Takes the row's own cost off for each thing that is out of place."""
    given, true = sample.answer.split(", "), sample.truth.split(", ")
    misplaced = sum(given[place : place + 1] != [thing] for place, thing in enumerate(true))
    reward = max(0.0, 1 - misplaced * sample.extra["cost"])
    return {
        "reward": reward,
        "misplaced": misplaced,
        "calls": len(sample.calls),
        "why": f"<b>{misplaced}</b> off",
    }


async def short(sample):
    await asyncio.sleep(0)
    return len(sample.answer) < 5


def broken(sample):
    return 1 / 0


def generous(sample):
    return 1.5


def own_table(path, task=None):
    rows = [
        {"question": f"Shelf {number}: list the things from near to far.", "answer": truth}
        | {"image": data_uri(60 * number), "extra_info": {"cost": cost}}
        | ({"task": task} if task else {})
        for number, (truth, cost, *_) in enumerate(ROWS)
    ]
    return write_rows(path, rows)


def answer_to(text):
    return f"<answer>{ROWS[int(text.partition('Shelf ')[2][0])][2]}</answer>"


def model(messages):
    return answer_to(next(message.text for message in messages if message.role == "user"))


def model_that_learns(messages):
    """Right on every second try at the third shelf."""
    question = messages[-1].text
    replies_given[question] += 1
    return ROWS[2][0] if "Shelf 2" in question and replies_given[question] % 2 else model(messages)
