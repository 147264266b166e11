"""The exported JSON Schemas, against the decoders and the documented examples."""

import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest

from freshrank.schemas.registry import MESSAGES, json_schema

FORMATS = Path(__file__).parents[2] / "docs" / "formats.md"


def examples(name):
    section = FORMATS.read_text("utf-8").split(f"### `{name}`")[1]
    return re.search(r"```json\n(.*?)```", section, re.DOTALL)[1].splitlines()


@pytest.mark.parametrize("name", MESSAGES)
def test_schema_and_decoder_agree_on_the_documented_examples_and_on_damaged_ones(name):
    jsonschema.Draft202012Validator.check_schema(json_schema(name))
    validator = jsonschema.Draft202012Validator(json_schema(name))

    def decodes(message):
        try:
            return bool(msgspec.json.decode(json.dumps(message), type=MESSAGES[name]))
        except msgspec.ValidationError:
            return False

    for message in map(json.loads, examples(name)):
        assert validator.is_valid(message)
        assert decodes(message)
        assert not validator.is_valid(message | {"v": 2})
        for field in message:
            without = {key: value for key, value in message.items() if key != field}
            for damaged in [without, *(message | {field: it} for it in (None, "", -1, 1.5, [1]))]:
                assert validator.is_valid(damaged) == decodes(damaged), damaged


def test_the_command_prints_a_schema(bare_cli):
    assert bare_cli.json("schema", "request") == [json_schema("request")]
