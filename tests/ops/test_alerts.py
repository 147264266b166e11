"""The alert rules and the dashboard, by promtool."""

import json
from pathlib import Path

import yaml

from tests.ops.promtool import promtool

FOLDER = Path(__file__).parents[2] / "deploy/monitoring"


def rules():
    groups = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard_queries():
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", ())]


def test_each_alert_fires_on_its_fault_and_not_before():
    promtool("check", "config", "prometheus.yaml", cwd=FOLDER)
    promtool("test", "rules", "alerts_test.yaml", cwd=FOLDER)
    tests = yaml.safe_load((FOLDER / "alerts_test.yaml").read_text())["tests"]
    fired = {
        it["alertname"] for test in tests for it in test["alert_rule_test"] if "exp_alerts" in it
    }
    assert fired == {rule["alert"] for rule in rules()}


def test_the_dashboards_queries_parse(tmp_path):
    recorded = [
        {"record": f"panel:{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(dashboard_queries())
    ]
    assert recorded
    (tmp_path / "rules.yaml").write_text(
        yaml.dump({"groups": [{"name": "all", "rules": recorded}]})
    )
    promtool("check", "rules", tmp_path / "rules.yaml")
