"""The compose stack's own configuration, run by real programs: two replicas, Prometheus and Alertmanager."""

from contextlib import ExitStack

import httpx2
import yaml

from tests.deploy.files import DEPLOY, RULE_FILES, read_yaml
from tests.programs import PostgreSQL, Server, find, free_port, running, until

TOKENS = {"CACHEMETER_INGEST_TOKEN": "for-posting", "CACHEMETER_READ_TOKEN": "for-reading"}


class Stack(ExitStack):
    def start(self, folder, top_level_config, channels):
        prometheus, alertmanager = find("prometheus"), find("prometheus-alertmanager", "alertmanager")
        self.database = PostgreSQL("fsync=off")
        self.callback(self.database.remove)
        self.prometheus, self.alertmanager = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.http = self.enter_context(httpx2.Client(timeout=60))

        shipped = (DEPLOY / "compose/cachemeter.toml").read_text().replace("alertmanager:9093", self.alertmanager)
        config = "\n".join([top_level_config, shipped, channels])
        self.replicas = [Server(folder / name, config, self.database.url(), TOKENS) for name in "ab"]
        self.instances = [replica.url.removeprefix("http://") for replica in self.replicas]
        for replica in self.replicas:
            self.callback(replica.http.close)
            self.callback(replica.start(wait=False).kill)
            replica.http.headers["Authorization"] = f"Bearer {TOKENS['CACHEMETER_INGEST_TOKEN']}"

        self._run(
            prometheus,
            f"--config.file={self._prometheus_config(folder)}",
            f"--storage.tsdb.path={folder}/prometheus",
            f"--web.listen-address={self.prometheus}",
        )
        self._run(
            alertmanager,
            f"--config.file={DEPLOY}/compose/alertmanager.yml",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address={self.alertmanager}",
            "--cluster.listen-address=",
        )
        for replica in self.replicas:
            replica.wait()

    def _run(self, *command):
        self.enter_context(running(*command))

    def _prometheus_config(self, folder):
        config = read_yaml(DEPLOY / "compose/prometheus.yml")
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
        config["rule_files"] = [str(path) for path in RULE_FILES]
        del config["alerting"]  # so that forwarding.yml can run beside the replicas' own channel
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": self.instances}]
        job["authorization"]["credentials_file"] = str(folder / "token")
        (folder / "token").write_text(TOKENS["CACHEMETER_READ_TOKEN"])
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        return folder / "prometheus.yml"

    def ask(self, path, **parameters):
        reply = self.http.get(f"http://{self.prometheus}/api/v1/{path}", params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def query(self, expression, at=""):
        """The result, as {values of the labels but `job`, in the order of their names: value}."""
        return {
            tuple(v for name, v in sorted(row["metric"].items()) if name not in ("__name__", "job")): float(
                row["value"][1]
            )
            for row in self.ask("query", query=expression, time=at)["result"]
        }

    def moment_when(self, *expressions):
        """Wait for a time at which each has a result, and whose scrapes are all in, so that no answer can change."""

        def moment():
            ready = self.http.get(f"http://{self.prometheus}/-/ready").is_success
            at = ready and self.query("min(timestamp(up)) and count(up) == 2").get(())
            return at and all(self.query(expression, at) for expression in expressions) and at

        return until(moment, seconds=60)
