import re
from pathlib import Path

import kubernetes_validate
import yaml

from freshrank.stores.settings_file import environment_name, setting_kinds

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_kubernetes_manifests_fit_the_api_schemas():
    folder = DEPLOY / "kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    resources = [one for file in files for one in yaml.safe_load_all((folder / file).read_text())]
    assert resources
    for resource in resources:
        kubernetes_validate.validate(resource, "1.33", strict=True)


def test_deployments_use_only_settings_that_exist():
    texts = [file.read_text() for file in (DEPLOY / "Dockerfile", *DEPLOY.rglob("*.yaml"))]
    used = set(re.findall(r"FRESHRANK_[A-Z_]+", "\n".join(texts)))
    assert used - {environment_name(name) for name, _ in setting_kinds()} == {"FRESHRANK_CACHE"}
