"""What joins the deployment files to each other and to the service, checked without a container engine."""

import json
import re
import runpy
import shutil
import subprocess
import tomllib

import pytest
import yaml

from cachemeter.config import Settings
from tests.deploy.files import DASHBOARD, DEPLOY, ROOT, read_yaml
from tests.programs import cachemeter

COMPOSE = read_yaml(ROOT / "docker-compose.yml")
SERVICES = COMPOSE["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
VARIABLE = re.compile(r"\$\{(\w+)(.*?)\}")


def mounts(service):
    """The checkout's files in a container, by their path there."""
    pairs = (volume.split(":")[:2] for volume in SERVICES[service]["volumes"])
    return {target: ROOT / source for source, target in pairs if source.startswith("./")}


def address(service):
    return f"{service}:{SERVICES[service]['ports'][0].rpartition(':')[2]}"


def config_file(service):
    return mounts(service)[SERVICES[service]["command"][0].removeprefix("--config.file=")]


def manifests(*names):
    texts = ((DEPLOY / "kubernetes" / name).read_text() for name in names)
    return {manifest["kind"]: manifest for text in texts for manifest in yaml.safe_load_all(text)}


def write_env(folder):
    shutil.copytree(DEPLOY / "compose", folder / "deploy/compose", dirs_exist_ok=True)
    said = subprocess.check_output(["sh", folder / "deploy/compose/write-env.sh"], text=True)
    return dict(line.split("=") for line in (folder / ".env").read_text().splitlines()), said


def test_the_dashboard_is_built_from_its_source():
    assert runpy.run_path(DEPLOY / "grafana/build.py")["dashboard"]() == DASHBOARD, "run python deploy/grafana/build.py"


def test_compose_listens_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_compose_mounts_only_what_exists():
    for name, service in SERVICES.items():
        assert all(path.is_file() for path in mounts(name).values())
        assert {v.split(":")[0] for v in service["volumes"] if not v.startswith("./")} <= COMPOSE["volumes"].keys()


def test_compose_requires_every_secret_that_the_script_writes(tmp_path):
    used = VARIABLE.findall(json.dumps(SERVICES))
    assert set(used) == {(name, ":?run sh deploy/compose/write-env.sh") for name in write_env(tmp_path)[0]}
    for service in SERVICES.values():
        for name, value in service.get("environment", {}).items():
            assert VARIABLE.fullmatch(value) or not name.endswith(("TOKEN", "PASSWORD"))


def test_secrets_are_random_private_and_written_once(tmp_path):
    secrets, said = write_env(tmp_path)
    assert len(set(secrets.values())) == len(secrets)
    assert all(re.fullmatch("[0-9a-f]{48}", secret) and secret not in said for secret in secrets.values())
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    assert write_env(tmp_path)[0] == secrets


def test_the_service_accepts_what_compose_gives_it(tmp_path):
    secrets, _ = write_env(tmp_path)
    given = SERVICES["cachemeter"]["environment"]
    env = {name: VARIABLE.sub(lambda variable: secrets[variable[1]], value) for name, value in given.items()}
    env |= dict(re.findall(r"(CACHEMETER_\w+)=(\S+)", DOCKERFILE))
    env["CACHEMETER_CONFIG"] = str(mounts("cachemeter")[env["CACHEMETER_CONFIG"]])
    result = cachemeter("check-config", env=env)
    assert f"listens on {address('cachemeter').replace('cachemeter', '0.0.0.0')}, with a token" in result.stdout


def test_prometheus_scrapes_the_service_with_the_read_token():
    (job,) = read_yaml(config_file("prometheus"))["scrape_configs"]
    (secret,) = SERVICES["prometheus"]["secrets"]
    assert job["static_configs"] == [{"targets": [address("cachemeter")]}]
    assert job["authorization"] == {"credentials_file": f"/run/secrets/{secret}"}
    assert COMPOSE["secrets"][secret] == {"environment": "CACHEMETER_READ_TOKEN"}


def test_each_alert_has_one_way_to_alertmanager():
    (channel,) = tomllib.loads((DEPLOY / "compose/cachemeter.toml").read_text())["notify"]
    assert channel == {"kind": "alertmanager", "url": f"http://{address('alertmanager')}"}
    assert config_file("alertmanager") == DEPLOY / "compose/alertmanager.yml"

    prometheus = read_yaml(config_file("prometheus"))
    assert prometheus["alerting"]["alertmanagers"] == [{"static_configs": [{"targets": [address("alertmanager")]}]}]
    (rules,) = (mounts("prometheus")[f"/etc/prometheus/{name}"].read_text() for name in prometheus["rule_files"])
    assert "CachemeterDown" in rules
    assert "cachemeter_alert_firing" not in rules


def test_grafana_finds_prometheus_and_the_dashboard():
    files = mounts("grafana")
    (source,) = read_yaml(files["/etc/grafana/provisioning/datasources/cachemeter.yml"])["datasources"]
    (provider,) = read_yaml(files["/etc/grafana/provisioning/dashboards/cachemeter.yml"])["providers"]
    assert source["url"] == f"http://{address('prometheus')}"
    assert files[f"{provider['options']['path']}/cachemeter.json"] == DEPLOY / "grafana/cachemeter.json"


def test_the_image_is_given_every_file_that_it_copies():
    copied = {source for line in re.findall(r"^COPY (?!--)(.*)", DOCKERFILE, re.M) for source in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / source).exists() for source in copied)


@pytest.mark.parametrize("file", ["replicas.yaml", "sidecar.yaml"])
def test_every_pod_shares_the_database_and_the_configuration(file):
    pod = manifests(file)["Deployment"]["spec"]["template"]["spec"]
    (container,) = (c for c in pod["containers"] + pod.get("initContainers", []) if c["name"] == "cachemeter")
    env = {variable["name"]: variable for variable in container["env"]}
    assert "secretKeyRef" in env["CACHEMETER_DATABASE_URL"]["valueFrom"]
    assert container["ports"] == [{"name": "cachemeter", "containerPort": Settings().port}]

    (config_map,) = read_yaml(DEPLOY / "kubernetes/kustomization.yaml")["configMapGenerator"]
    (mount,), (name,) = container["volumeMounts"], config_map["files"]
    assert pod["volumes"] == [{"name": mount["name"], "configMap": {"name": config_map["name"]}}]
    assert env["CACHEMETER_CONFIG"]["value"] == f"{mount['mountPath']}/{name}"
    Settings(**tomllib.loads((DEPLOY / "kubernetes" / name).read_text()))


def test_the_monitors_select_the_pods_as_one_job():
    central, sidecar = manifests("replicas.yaml", "service-monitor.yaml"), manifests("sidecar.yaml")
    service, service_monitor, pod_monitor = central["Service"], central["ServiceMonitor"], sidecar["PodMonitor"]
    for selector, selected in [
        (service["spec"]["selector"], central["Deployment"]["spec"]["template"]),
        (service_monitor["spec"]["selector"]["matchLabels"], service),
        (pod_monitor["spec"]["selector"]["matchLabels"], sidecar["Deployment"]["spec"]["template"]),
    ]:
        assert selector.items() <= selected["metadata"]["labels"].items()

    (port,), (endpoint,) = service["spec"]["ports"], service_monitor["spec"]["endpoints"]
    assert endpoint["port"] == port["name"]
    assert pod_monitor["spec"]["podMetricsEndpoints"] == [endpoint | {"port": port["targetPort"]}]
