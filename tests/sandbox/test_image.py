"""Builds behind a company's proxy."""

import base64
import io
import os
import secrets
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import certifi
import docker
import pytest
import trustme

from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.engine import connect, reason
from evalgate.sandbox.image import Image

LOGIN = "user:pass-1234"


@pytest.fixture
def company(tmp_path):
    """The variables for a proxy that wants a login, and answers for example.invalid with its own certificate."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("example.invalid").configure_cert(context)

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
            self.send_response(200 if allowed else 407)
            self.end_headers()
            return allowed

        def do_CONNECT(self):
            if self.do_GET():
                with context.wrap_socket(self.connection, server_side=True) as inspected:
                    inspected.recv(4096)
                    inspected.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    others = trustme.CA().cert_pem.bytes() * 300 + Path(certifi.where()).read_bytes()
    bundle = others + authority.cert_pem.bytes() + authority.private_key_pem.bytes()
    (tmp_path / "ca.pem").write_bytes(bundle.replace(b"\n", b"\r\n"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        proxy = f"http://{LOGIN}@127.0.0.1:{server.server_port}"
        yield {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NODE_EXTRA_CA_CERTS": str(tmp_path / "ca.pem")}
        server.shutdown()


@pytest.fixture
def image_with(docker_engine, tmp_path):
    engine, images, mark = connect(os.environ), [], f"LABEL test={secrets.token_hex(8)}"
    Image(engine, None, None, os.environ, print).build_if_missing()

    def make(lines, environ):
        (tmp_path / "lines").write_text(f"{lines}\n{mark}")
        images.append(Image(engine, None, tmp_path / "lines", environ, print))
        return images[-1]

    yield make
    for image in images:
        with suppress(docker.errors.NotFound):
            docker_engine.api.remove_image(image.tag)


def test_a_build_uses_the_proxy_and_its_authority_and_keeps_no_login(image_with, company, docker_engine):
    lines = "RUN env -u SSL_CERT_FILE curl --fail --fail-early http://example.invalid https://example.invalid"
    image = image_with(lines, company)
    image.build_if_missing()
    kept = str([docker_engine.api.history(image.tag), docker_engine.api.inspect_image(image.tag)])
    assert "example.invalid" in kept
    assert LOGIN not in kept and "PRIVATE KEY" not in kept
    elsewhere = image_with(lines, {})
    assert (elsewhere.identity, elsewhere.tag) == (image.identity, image.tag)


def test_a_failed_build_shows_its_output_without_the_login(image_with, company):
    image = image_with('RUN echo "cannot reach $https_proxy"; false', {"https_proxy": company["HTTPS_PROXY"]})
    with pytest.raises(SandboxUnavailable, match=r"cannot reach http://\[redacted\]@127") as raised:
        image.build_if_missing()
    assert LOGIN not in str(raised.value)


def test_a_refused_build_is_explained_without_its_request(docker_engine):
    with pytest.raises(docker.errors.APIError) as raised:
        list(docker_engine.api.build(fileobj=io.BytesIO(), custom_context=True, buildargs={"a": LOGIN}))
    assert "pass-1234" in str(raised.value)
    assert "Dockerfile" in reason(raised.value) and "pass-1234" not in reason(raised.value)


@pytest.mark.parametrize(
    ("proxy", "shares_kernel", "passed"),
    [("proxy.invalid:3128", False, True), ("localhost:3128", True, True), ("localhost:3128", False, False)],
)
def test_a_proxy_on_loopback_is_not_given_to_an_engine_elsewhere(proxy, shares_kernel, passed):
    api = Mock(**{"inspect_image.side_effect": [docker.errors.NotFound(""), {}], "build.return_value": []})
    environ = {"HTTP_PROXY": proxy, "NO_PROXY": ".internal"}
    Image(Mock(api=api, shares_kernel=shares_kernel), None, None, environ, print).build_if_missing()
    expected = dict.fromkeys(("http_proxy", "HTTP_PROXY"), f"http://{proxy}")
    expected |= dict.fromkeys(("no_proxy", "NO_PROXY"), ".internal")
    assert api.build.call_args.kwargs["buildargs"] == (expected if passed else {})
