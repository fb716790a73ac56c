import json

import numpy as np
import pytest

from toolshed import ConfigError, Episode
from toolshed.agent.data_schema import DataSchema
from toolshed.agent.save_data import save_data_tool
from toolshed.errors import InputError

SCHEMA = {
    "type": "object",
    "properties": {"größe": {"$ref": "#/$defs/sides"}, "$ref": {"type": "string"}},
    "required": ["größe"],
    "$defs": {"sides": {"type": "array", "items": {"type": "number", "minimum": 0}}},
    "examples": [{"$ref": "only data"}],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["schema.json", "my schema.YAML"])
def test_files_as_people_save_them(tmp_path, encoding, name):
    text = json.dumps(SCHEMA, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert DataSchema(tmp_path / name).schema == SCHEMA


def test_a_schema_copied_from_a_chat(tmp_path):
    (tmp_path / "schema.json").write_text(f"```json\n{json.dumps(SCHEMA)}\n```\n")
    assert DataSchema(tmp_path / "schema.json").schema == SCHEMA


BAD = {
    "is empty": " \n",
    "line 1, column 19": '{"type": "object" "a"}',
    "not valid at $.type": '{"type": "dict"}',
    "not an example": '{"label": "cup"}',
    "must be an object": "[]",
    "there twice": '{"type": "object", "type": "array"}',
    "#/$defs/absent, which is not in it": '{"items": {"$ref": "#/$defs/absent"}}',
    "other.json, which is not in it": '{"$ref": "other.json"}',
    "only to itself": '{"$ref": "#"}',
    "nested more than": '{"items":' * 100 + "{}" + "}" * 100,
    "64 deep": "[" * 100_000,
    "larger than": " " * 300_000,
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_schema_is_refused_with_its_cause(tmp_path, cause):
    (tmp_path / "schema.json").write_text(BAD[cause])
    with pytest.raises((ConfigError, InputError)) as raised:
        DataSchema(tmp_path / "schema.json")
    assert cause in str(raised.value)


def test_a_remote_reference_is_not_fetched(server):
    with pytest.raises(ConfigError, match="not in it"):  # this address would answer with JSON
        DataSchema({"$ref": f"{server.url}/v1/models"})


def test_yaml_aliases_cannot_blow_up(tmp_path):
    lines = ["a0: &a0 [1]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12))]
    (tmp_path / "schema.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError, match="100,000 values"):
        DataSchema(tmp_path / "schema.yaml")


def save(schema, data):
    tool = save_data_tool(DataSchema(schema))
    variables = {"extent": np.array([1.0, 2.0]), "cloud": np.zeros(10_000)}
    with Episode(None, variables=variables, local_tools=[tool]) as episode:
        kind = episode.schemas()[0]["function"]["parameters"]["properties"]["data"]["type"]
        assert kind == schema["type"]
        reply = episode.call("annotation.save_data", {"data": data})
    return tool.data, reply


@pytest.mark.parametrize("data", [{"größe": [1, 2]}, '{"größe": [1, 2]}', {"größe": "$extent"}])
def test_valid_data_is_saved(data):
    assert save(SCHEMA, data)[0] == {"größe": [1, 2]}


def test_the_data_may_be_a_list():
    assert save({"type": "array"}, ["cup"])[0] == ["cup"]


@pytest.mark.parametrize(
    ("data", "told"),
    [
        ({"größe": [1, -2]}, "[1]: -2 is less than the minimum"),
        ({}, "'größe' is a required property"),
        ("{broken", "not of type 'object'"),
        ({"größe": [float("nan")]}, "plain JSON"),
        ({"größe": "$cloud"}, "cannot be saved"),
    ],
)
def test_invalid_data_is_sent_back(data, told):
    saved, reply = save(SCHEMA, data)
    assert (saved, reply.outcome) == (None, "bad_call")
    assert told in reply.text
