"""What commands write to stderr, and what --help loads."""

import json
import subprocess
import sys
from datetime import datetime

import pytest

from freshrank.stores.logs import Redactor
from freshrank.stores.settings_file import load_settings

SECRETS = [
    "kafka.password=kafka-secret",
    "serve.api_key=public-secret\n",
    "serve.admin_key=admin-secret",
    "redis.url=rediss://me:redis%22secret@127.0.0.1:1/0",
    "spark.conf.spark.hadoop.fs.s3a.secret.key=s3-secret",
]
TALK = """
import logging, sys, threading, warnings
from freshrank.stores.logs import report_error, start_logging
from freshrank.stores.progress import progress
from freshrank.stores.settings_file import load_settings

settings = load_settings(None, sys.argv[1:])
start_logging(settings, "talk")
log = logging.getLogger("freshrank.part")
log.debug("quiet")
with progress("Working"):
    log.warning("two\\nlines %s", "kafka-secret", extra={"fields": {"rows": 3, "key": "s3-secret"}})
logging.getLogger("library").error("theirs")
warnings.warn("dated")
report_error(settings, "mistaken admin-secret")
thread = threading.Thread(target=int, args=["kafka-secret"])
thread.start()
thread.join()
raise ValueError('redis"secret')
"""
HELP = """
import sys, typer
from freshrank.cli.app import app

def walk(command, path):
    app([*path, "--help"], standalone_mode=False)
    for name, inner in getattr(command, "commands", {}).items():
        walk(inner, [*path, name])

walk(typer.main.get_command(app), [])
print(*sys.modules, file=sys.stderr)
"""


def python(code, *arguments):
    command = [sys.executable, "-P", "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_json_log_is_json_throughout_and_holds_no_secret():
    log = python(TALK, "log.format=json", *SECRETS).stderr
    lines = [json.loads(line) for line in log.splitlines()]
    levels = ["info", "warning", "error", "warning", "error", "error", "critical"]
    assert [line["level"] for line in lines] == levels
    assert datetime.fromisoformat(lines[1].pop("time")).tzinfo
    assert lines[1] == {
        "level": "warning",
        "command": "talk",
        "logger": "freshrank.part",
        "message": "two\nlines ***",
        "rows": 3,
        "key": "***",
    }
    assert lines[-1]["traceback"].endswith("ValueError: ***")
    assert "secret" not in log


def test_a_text_log_follows_its_level_and_holds_no_secret():
    log = python(TALK, "log.level=debug", *SECRETS).stderr
    assert "DEBUG quiet" in log
    assert "error: mistaken ***" in log
    assert "secret" not in log


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Bearer public-secret.", "Bearer ***."),
        ("at s3://id:p@ss@bucket/x", "at s3://id:***@bucket/x"),
        ("redis://h?db=1&password=abc&x=1", "redis://h?db=1&password=***&x=1"),
        ("freshrank at http://127.0.0.1:80/a@b", "freshrank at http://127.0.0.1:80/a@b"),
    ],
)
def test_only_secrets_are_blanked(text, shown):
    assert Redactor(load_settings(None, SECRETS))(text) == shown


def test_help_for_every_command_loads_nothing_heavy():
    done = python(HELP)
    assert not done.returncode, done.stderr
    assert done.stdout.count("Usage:") > 25
    loaded = {name.partition(".")[0] for name in done.stderr.split()}
    at_start = python("import sys; print(*sys.modules)").stdout.split()
    ours = loaded - sys.stdlib_module_names - {name.partition(".")[0] for name in at_start}
    typers = {"typer", "click", "shellingham", "annotated_doc", "typing_extensions"}
    typers |= {"pydantic", "pydantic_core", "annotated_types", "typing_inspection"}
    assert {name for name in ours if name[0] != "_"} <= {"freshrank", "msgspec", *typers}
