"""Downloads, against a repository on loopback."""

import base64
import hashlib
import io
import json
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from freshrank.cli.stack import with_spark
from freshrank.deploy import conda, java, maven
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.services import SparkSettings

JARS = {"org/a/1/a-1.jar": b"a" * 5000, "org/b/2/b-2.jar": b"b" * 5000}
PINS = {path: hashlib.sha256(content).hexdigest() for path, content in JARS.items()}


class Repository(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        content = self.server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if self.path[1:] in self.server.cut_off else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as server:
        server.files, server.requests, server.cut_off = dict(JARS), [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("FRESHRANK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("FRESHRANK_MAVEN_MIRROR", server.url)
        monkeypatch.setenv("FRESHRANK_CONDA_MIRROR", f"{server.url}/conda-forge")
        yield server
        server.shutdown()


def contents():
    return [jar.read_bytes() for jar in maven.pinned_jars("test", PINS)]


def test_callers_at_the_same_time_download_each_jar_once(mirror):
    results = list(ThreadPoolExecutor(4).map(lambda _: contents(), range(4)))
    assert results == [list(JARS.values())] * 4
    assert len(mirror.requests) == len(JARS)


def test_a_cut_off_download_fails_and_the_next_run_fetches_only_that(mirror):
    mirror.cut_off.add("org/b/2/b-2.jar")
    with pytest.raises(UserError, match=r"Cannot download b-2\.jar"):
        contents()
    mirror.cut_off.clear()
    mirror.requests.clear()
    assert contents() == list(JARS.values())
    assert mirror.requests == [("/org/b/2/b-2.jar", None)]


def test_a_jar_damaged_in_the_cache_is_replaced(mirror):
    maven.pinned_jars("test", PINS)[0].write_bytes(b"x" * 5000)
    assert contents() == list(JARS.values())


def test_a_jar_with_another_checksum_is_never_kept(mirror, tmp_path):
    mirror.files["org/a/1/a-1.jar"] = b"something else"
    with pytest.raises(UserError, match="SHA-256"):
        contents()
    assert not list(tmp_path.rglob("a-1.jar"))


def test_the_mirror_and_login_in_mavens_settings_are_used(mirror, tmp_path, monkeypatch):
    monkeypatch.delenv("FRESHRANK_MAVEN_MIRROR")
    monkeypatch.setenv("MIRROR_PASSWORD", "secret")
    (tmp_path / ".m2").mkdir()
    (tmp_path / ".m2" / "settings.xml").write_text(f"""<settings xmlns="urn:maven"><mirrors>
        <mirror><id>other</id><mirrorOf>*,!central</mirrorOf><url>{mirror.url}/no</url></mirror>
        <mirror><id>ours</id><mirrorOf>central</mirrorOf><url>{mirror.url}/</url></mirror></mirrors>
        <servers><server><id>ours</id><username>me</username>
        <password>${{env.MIRROR_PASSWORD}}</password></server></servers></settings>""")
    assert maven.repository()[0] == f"{mirror.url}/"
    assert contents() == list(JARS.values())
    assert mirror.requests[0][1] == f"Basic {base64.b64encode(b'me:secret').decode()}"


@pytest.mark.parametrize(
    ("conf", "kafka"),
    [({}, False), ({"spark.jars": "x"}, True), ({"spark.jars.packages": "x"}, True)],
)
def test_the_connector_is_not_fetched_unless_needed(spark_settings, mirror, tmp_path, conf, kafka):
    settings = Settings(home=str(tmp_path), spark=SparkSettings(conf=conf))
    assert with_spark(settings, kafka) == settings
    assert not mirror.requests


def test_nothing_is_fetched_under_spark_submit(mirror, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")
    assert with_spark(Settings(), kafka=True) == Settings()
    assert not mirror.requests


@pytest.fixture
def conda_package(mirror, tmp_path, monkeypatch):
    index = {"name": "tool", "version": "1.0", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/tool", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths)}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
        for name, text in (files | {"bin/tool": "program"}).items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    mirror.files["conda-forge/noarch/tool-1.0-0.tar.bz2"] = packed.getvalue()
    monkeypatch.setattr(conda, "PINS", tmp_path)
    monkeypatch.setitem(conda.VERSIONS, "tool", "1.0")
    sha256 = hashlib.sha256(packed.getvalue()).hexdigest()
    conda.pin_file("tool").write_text(f"{sha256}  noarch/tool-1.0-0.tar.bz2\n")


def test_a_conda_package_is_installed_once_and_again_when_damaged(mirror, conda_package):
    program = conda.prefix("tool") / "bin" / "tool"
    conda.prefix("tool")
    assert len(mirror.requests) == 1
    program.write_text("cut")
    assert (conda.prefix("tool") / "bin" / "tool").read_text() == "program"


def test_a_conda_package_with_another_checksum_is_refused(conda_package):
    conda.pin_file("tool").write_text(f"{'0' * 64}  noarch/tool-1.0-0.tar.bz2\n")
    with pytest.raises(UserError, match=r"Cannot install tool.*hash"):
        conda.prefix("tool")


def test_the_mirror_in_condarc_is_used(mirror, tmp_path, monkeypatch):
    for name in ("FRESHRANK_CONDA_MIRROR", "CONDARC", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / ".condarc").write_text(f"channel_alias: {mirror.url}/ours/\n")
    assert conda.channel().base_url == f"{mirror.url}/ours/conda-forge/"


@pytest.mark.parametrize(("version", "fits"), [("1.8", False), ("11", False), ("21", True)])
def test_only_a_supported_java_fits(tmp_path, version, fits):
    shown = f"    java.home = {tmp_path}\n    java.specification.version = {version}"
    (tmp_path / "java").write_text(f"#!/bin/sh\necho '{shown}' >&2\n")
    (tmp_path / "java").chmod(0o700)
    assert java.fitting_home(str(tmp_path / "java")) == (tmp_path if fits else None)
