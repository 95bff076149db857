"""nginx on loopback, with the configuration that the manual gives."""

import re
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from tests.embedders.needs import need_program
from tests.server.support import PATIENCE, Api, until

MANUAL = Path(__file__).parents[2] / "docs/deployment.md"
AROUND = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    {}
}}"""
CERTIFICATE = """req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy
    -addext subjectAltName=IP:127.0.0.1 -keyout search.key -out search.pem"""


@contextmanager
def proxied(api, folder):
    """Yields a client that reaches the server of `api` over TLS, under the prefix /rag."""
    program = need_program("nginx")
    subprocess.run(
        [need_program("openssl"), *CERTIFICATE.split()], cwd=folder, check=True, capture_output=True
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = re.search("```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    config = config.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8000;", f":{api.port};")
    config = config.replace("/etc/ssl/", f"{folder}/")
    (folder / "nginx.conf").write_text(AROUND.format(config))

    front = Api(port)
    front.url, trust = (
        f"https://127.0.0.1:{port}/rag",
        ssl.create_default_context(cafile=folder / "search.pem"),
    )
    front.http = httpx2.Client(base_url=front.url, trust_env=False, verify=trust, timeout=PATIENCE)
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process, front.http:
        try:
            until(lambda: process.poll() is not None or _listens(front))
            assert process.poll() is None
            yield front
        finally:
            process.kill()


def _listens(api):
    with suppress(ConnectionError), api.connect():
        return True
