import os
import random
import socket
import time

from tests.programs import until
from tests.store.checks import query
from tests.survival.senders import assert_holds_exactly, retrying_senders

KILLS = int(os.environ.get("KILLS", 2))


def test_after_kill_9_every_acknowledged_call_is_there_exactly_once(serve, database_url):
    server, draw = serve(database_url=database_url), random.Random(9)
    with retrying_senders(server.url) as acknowledged:
        for _ in range(KILLS):
            until(lambda so_far=len(acknowledged): len(acknowledged) > so_far)  # noqa: B008
            time.sleep(draw.uniform(0, 0.2))  # to any moment of a commit
            server.kill()
            server.start()
    assert_holds_exactly(server, acknowledged)


def test_sigterm_finishes_what_was_taken_in(serve):
    server, body = serve(), b'{"route": "r", "input_tokens": 1}'
    with socket.create_connection(("127.0.0.1", server.port)) as sender:
        sender.sendall(b"POST /v1/usage HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n")
        sender.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        assert b"100 Continue" in sender.recv(999)
        server.process.terminate()
        until(lambda: socket.socket().connect_ex(("127.0.0.1", server.port)))
        sender.sendall(body)
        assert b"200 OK" in sender.recv(999)
    assert server.process.wait(30) == 0 and "Traceback" not in server.log
    assert query(server.database_url, "SELECT count(*) FROM calls") == [(1,)]
