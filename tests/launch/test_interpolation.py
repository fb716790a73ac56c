"""A config's `${...}` references have limits, and ordinary ones are within them."""

import pytest
import yaml
from omegaconf import OmegaConf


def chain(first, link, length):
    return {"k0": first} | {f"k{n}": link(f"data.k{n - 1}") for n in range(1, length)}


def backwards(mapping):
    return dict(reversed(mapping.items()))


RUNAWAYS = {
    "text": (chain("x", lambda key: f"${{{key}}}${{{key}}}", 40), "followed more than 2,000 times"),
    "lists": (chain([1], lambda key: [f"${{{key}}}"] * 9, 12), "followed more than 2,000 times"),
    "resolver": (chain("x" * 9999, lambda key: f"${{oc.select:{key}}}" * 9, 12), "1,048,576 characters"),
    "wide": (chain("x" * 200_000, lambda key: f"${{{key}}}" * 500, 2), "1,048,576 characters"),
    "long": (backwards(chain("x", lambda key: f"${{{key}}}", 200)), "a chain of more than 20"),
}


@pytest.fixture
def with_data(sums, tmp_path):
    def compose(data):
        (tmp_path / "conf/data").mkdir(parents=True)
        (tmp_path / "conf/data/mine.yaml").write_text(yaml.safe_dump(data, sort_keys=False))
        return sums("--cfg", "-cd", "conf", "data=mine")

    return compose


@pytest.mark.parametrize(("data", "message"), RUNAWAYS.values(), ids=RUNAWAYS)
def test_references_that_run_away_are_refused(data, message, with_data):
    ran = with_data(data)
    assert ran.code == 2 and message in ran.err and "data.k" in ran.err


def test_a_chain_within_the_limits_has_its_value(with_data):
    ran = with_data(chain("x", lambda key: f"${{{key}}}y", 21))
    assert yaml.safe_load(ran.out)["data"]["k20"] == "x" + "y" * 20


def test_other_programs_configs_have_no_limit():
    assert OmegaConf.create({"data": chain("x", lambda key: f"${{{key}}}", 23)}).data.k22 == "x"
