import json
import subprocess
from pathlib import Path

from tests.deployment.installs import docker_compose

FILE = Path(__file__).parents[2] / "deploy" / "compose.yaml"


def resolved(**variables):
    """Compose's own reading of the file, which needs no Docker engine."""
    command = [docker_compose(), "--file", FILE, "--profile", "cli", "config", "--format", "json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_compose_takes_the_file_and_publishes_one_port_on_loopback():
    services = json.loads(resolved(FRESHRANK_SERVE_API_KEY="key").stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [(port["host_ip"], port["target"]) for port in ports] == [("127.0.0.1", 8080)]
    build = services["serve"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


def test_compose_refuses_to_start_without_a_key():
    assert "set it to a long random string" in resolved().stderr
