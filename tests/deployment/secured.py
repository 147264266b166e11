"""Kafka with SASL and mutual TLS, and Redis with an ACL and TLS."""

import hashlib
import secrets
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

from kafka.admin import UserScramCredentialUpsertion
from msgspec.structs import replace

from freshrank.deploy.layout import HOST, Options
from freshrank.deploy.stack import Stack
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.services import KafkaSettings
from freshrank.stores.kafka import admin
from tests.deployment.installs import program

SECRET = secrets.token_hex(12)  # survives any escaping, so it is what to search for
PASSWORD = f'a "b\\ c;@/,#?{SECRET}'
# What docs/deploy.md says that our Redis user needs.
RULES = "~freshrank:* +@all -@admin -@dangerous +info"


def make_certificates(folder):
    """Writes two authorities, and what the first has signed for `server` and `client`."""

    def request(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        command = [program("openssl", "openssl"), "req", "-x509", *key, *files, *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    for name in ("ca", "stranger"):
        request(name, "-addext", "keyUsage=critical,keyCertSign")
    for name in ("server", "client"):
        leaf = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
        request(name, "-CA", "ca.crt", "-CAkey", "ca.key", *leaf)
        parts = [(folder / f"{name}.{kind}").read_text() for kind in ("key", "crt")]
        (folder / f"{name}.pem").write_text("".join(parts))


@contextmanager
def _running(home, kind, options, cluster=False):
    stack = Stack(home)
    try:
        stack.up([kind], cluster, options)
        yield stack
    finally:
        stack.down()


@contextmanager
def secured_kafka(home, certificates):
    """A broker whose one client listener wants a certificate and a password."""
    password, module = secrets.token_hex(12), "org.apache.kafka.common.security"
    properties = {
        "listeners": f"SASL_SSL://{HOST}:$port,CONTROLLER://{HOST}:$peer_port",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{module}.plain.PlainLoginModule required username="admin" '
            f'password="{password}" user_admin="{password}";'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            f"{module}.scram.ScramLoginModule required;"
        ),
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(certificates / "server.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(certificates / "ca.crt"),
    }
    with _running(home, "kafka", Options(kafka_properties=properties)) as stack:
        ours = KafkaSettings(
            bootstrap=stack.addresses()["kafka"],
            tls=True,
            ca_file=str(certificates / "ca.crt"),
            cert_file=str(certificates / "client.pem"),
            username="freshrank",
            password=PASSWORD,
        )
        owner = replace(ours, sasl_mechanism="PLAIN", username="admin", password=password)
        with admin(Settings(kafka=owner)) as client:
            user = UserScramCredentialUpsertion(ours.username, ours.sasl_mechanism, PASSWORD)
            assert client.alter_user_scram_credentials([user]) == {ours.username: None}
        yield ours


@contextmanager
def secured_redis(home, certificates, server="", cluster=False):
    """Gives the URL of servers that speak only TLS, and let in no one without a password."""
    ca, password = certificates / "ca.crt", secrets.token_hex(12)
    lines = [
        "port 0",
        "tls-port $port",
        f"tls-cert-file {certificates / 'server.crt'}",
        f"tls-key-file {certificates / 'server.key'}",
        f"tls-ca-cert-file {ca}",
        "tls-auth-clients no",
        "tls-cluster yes",
        "tls-replication yes",
        f"requirepass {password}",
        f"masterauth {password}",
        f"user freshrank on #{hashlib.sha256(PASSWORD.encode()).hexdigest()} {RULES}",
    ]
    flags = ["--tls", "--cacert", str(ca), "--pass", password]
    options = Options(redis_options=lines, redis_program=server, redis_cli_flags=flags)
    with _running(home, "redis", options, cluster) as stack:
        nodes = ",".join(f"{HOST}:{it.port}" for it in stack.servers() if it.kind == "redis")
        yield f"rediss://freshrank:{quote(PASSWORD, safe='')}@{nodes}?ssl_ca_certs={ca}"
