"""The files that ship, parsed."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
RULE_FILES = sorted((DEPLOY / "prometheus").glob("*.yml"))


def read_yaml(path):
    return yaml.safe_load(path.read_text())


RULES = [rule for path in RULE_FILES for group in read_yaml(path)["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule["expr"] for rule in RULES if "alert" in rule}
DASHBOARD = json.loads((DEPLOY / "grafana/cachemeter.json").read_text())
