"""The proxy routes each request by itself, and the faults of the operator's own proxy are not the run's."""

import asyncio
import base64
import socket
from contextlib import asynccontextmanager

import pytest

from evalgate.errors import RetryRun, Unscored, UserError
from evalgate.ports import loopback_port
from evalgate.sandbox.egress import Egress

CONNECT = "CONNECT granted.example:443 HTTP/1.1\r\nHost: granted.example:443\r\n\r\n"


def get(host, more=""):
    return f"GET http://{host}/a%2Fb?c HTTP/1.1\r\nHost: elsewhere\r\n{more}\r\n"


@asynccontextmanager
async def site(answer, to_connect=None):
    """Yields its address, and the heads of the requests that it got."""
    heads = []

    async def serve(reader, writer):
        while head := await reader.read(65536):
            heads.append(head.decode())
            writer.write((to_connect if to_connect and head.startswith(b"CONNECT") else answer).encode())
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
    finally:
        server.close()


def page(text, status=200):
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(text)}\r\n\r\n{text}"


async def through(egress, *requests, then_raise=None):
    """Sends each request on one connection, and reads up to the full stop that ends its answer."""
    async with loopback_port() as port, egress.serving(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(port.url.rpartition(":")[2]))
        answers = []
        for request in requests:
            writer.write(request.encode())
            answer = b""
            while not answer.endswith(b".") and (more := await asyncio.wait_for(reader.read(65536), 30)):
                answer += more
            answers.append(answer.decode())
        writer.close()
        if then_raise:
            raise then_raise
    return answers


def test_each_request_of_a_kept_alive_connection_goes_to_its_own_host_if_that_is_granted():
    async def scenario():
        async with site(page("one.")) as (one, heads), site(page("two.")) as (two, _), site(page("no.")) as (no, seen):
            egress = Egress([one, two], {})
            answers = await through(egress, get(one, "Proxy-Connection: keep-alive\r\n"), get(two), get(one), get(no))
            assert [answer[-4:] for answer in answers[:3]] == ["one.", "two.", "one."]
            assert heads[0] == f"GET /a%2Fb?c HTTP/1.1\r\nhost: {one}\r\n\r\n"
            assert (answers[3][:12], seen, egress.refused) == ("HTTP/1.1 403", [], [no])

    asyncio.run(scenario())


def test_the_operators_proxy_gets_its_login_and_carries_both_kinds_of_request():
    async def scenario():
        async with site(page("page.")) as (plain, plain_heads), site("HTTP/1.1 200 OK\r\n\r\nhello.") as (tls, heads):
            environ = {"HTTP_PROXY": f"http://me:p%40ss@{plain}", "HTTPS_PROXY": f"http://me:p%40ss@{tls}"}
            answers = await through(Egress(["granted.example"], environ), get("granted.example"), CONNECT)
        assert [answer.rpartition("\n")[2] for answer in answers] == ["page.", "hello."]
        assert plain_heads[0].startswith("GET http://granted.example/a%2Fb?c ")
        assert heads[0].startswith("CONNECT granted.example:443 ")
        assert all(base64.b64encode(b"me:p@ss").decode() in head for head in (plain_heads[0], heads[0]))

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("request_text", "status"),
    [(CONNECT, 407), (CONNECT, 403), (get("granted.example"), 407), (get("granted.example"), 403)],
)
@pytest.mark.parametrize("failure", [None, UserError("scaffold failed")])
def test_a_proxys_refusal_leaves_the_run_unscored(request_text, status, failure):
    async def scenario():
        async with site(page("no.", status)) as (proxy, _):
            await through(Egress(["granted.example"], {"HTTPS_PROXY": proxy}), request_text, then_raise=failure)

    with pytest.raises(Unscored, match=f"HTTP {status}"):
        asyncio.run(scenario())


def test_a_host_that_the_proxy_cannot_reach_has_the_run_tried_again_unless_the_agent_chose_its_name():
    async def scenario(grant):
        async with site(page("no.", 503)) as (proxy, _):
            return await through(Egress([grant], {"HTTPS_PROXY": proxy}), CONNECT)

    assert asyncio.run(scenario("*.example"))[0].startswith("HTTP/1.1 502")
    with pytest.raises(RetryRun, match="could not reach"):
        asyncio.run(scenario("granted.example"))


def test_a_hosts_own_403_passes_through_a_proxy():
    async def scenario():
        async with site(page("no.", 403), to_connect=page("")) as (proxy, _):
            return await through(Egress(["granted.example"], {"HTTPS_PROXY": proxy}), get("granted.example"))

    assert asyncio.run(scenario())[0].startswith("HTTP/1.1 403")


def test_a_proxy_that_is_down_has_the_run_tried_again():
    with socket.socket() as closed, pytest.raises(RetryRun, match="did not answer"):
        closed.bind(("127.0.0.1", 0))
        environ = {"HTTPS_PROXY": f"127.0.0.1:{closed.getsockname()[1]}"}
        asyncio.run(through(Egress(["granted.example"], environ), CONNECT))


@pytest.mark.parametrize("request_text", ["nonsense\r\n\r\n", "GET / HTTP/1.1\r\nHost: a\r\n\r\n", get("a:99999")])
def test_what_is_no_proxy_request_gets_an_error(request_text):
    assert asyncio.run(through(Egress(["*.example"], {}), request_text))[0].startswith("HTTP/1.1 502")


def test_a_wildcard_does_not_reach_the_runners_own_network():
    async def scenario():
        async with site(page("private.")) as (address, heads):
            port = address.partition(":")[2]
            (answer,) = await through(Egress([f"*host:{port}"], {}), get(f"localhost:{port}"))
            assert (answer[:12], heads) == ("HTTP/1.1 403", [])

    asyncio.run(scenario())
