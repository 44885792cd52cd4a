"""clients.py SCENARIO URL TOKEN PID [SECONDS]: clients that misbehave, against a test's opserve.

The server must have shim.c preloaded, and a session whose folded stacks are several megabytes.
"""

import http.client
import json
import resource
import select
import socket
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

SCENARIO, URL, TOKEN, PID = sys.argv[1:5]
ADDRESS = urlsplit(URL).hostname, urlsplit(URL).port
PROCESS = Path("/proc") / PID
QUICK = "/api/v1/report?format=json"
LARGE = "/api/v1/report?format=folded"
HANGING = "/api/v1/report?spec=image:hang"


def head(path):
    return (
        f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()
    )


def send(data):
    """Returns a connection that has sent the data, and has room for little of the answer."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(ADDRESS)
    connection.sendall(data)
    return connection


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def get(path):
    with socket.create_connection(ADDRESS, 60) as connection:
        connection.sendall(head(path))
        status, body = answer(connection)
    assert status == 200, (path, status, body)
    return body


def queries():
    return len((PROCESS / "task" / PID / "children").read_text().split())


def descriptors():
    return len(list((PROCESS / "fd").iterdir()))


def resident_kilobytes():
    return int((PROCESS / "status").read_text().split("VmRSS:")[1].split()[0])


def wait_until(condition, what):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.005)


def is_closed(connection):
    connection.setblocking(False)
    try:
        return not connection.recv(1)
    except BlockingIOError:
        return False
    except ConnectionResetError:
        return True


def leave():
    """Queries run for as long as their clients wait, and the rest of the server goes on."""
    clients = [send(head(HANGING)) for _ in range(8)]
    wait_until(lambda: queries() == 8, "eight queries run")
    assert b"oprofiled_running" in get("/metrics")
    clients += [send(head(HANGING)) for _ in range(64)]
    get("/metrics")
    refused = []
    while not refused:  # The server may accept the connections in another order.
        clients.append(send(head(HANGING)))
        refused = select.select(clients, [], [], 0.1)[0]
    status, body = answer(refused[0])
    assert status == 429 and "are waiting already" in json.loads(body)["error"], body
    for client in clients:
        client.close()
    wait_until(lambda: queries() == 0, "the queries have ended")
    get(QUICK)


def dawdle():
    """More clients than the server has room for send half a request, and one never reads."""
    expected = get(LARGE)
    reader = send(head(LARGE))
    assert reader.recv(1, socket.MSG_PEEK)
    idlers = [send(b"GET /metrics HTTP/1.1\r\nHost: loc") for _ in range(600)]
    get(QUICK)
    assert is_closed(idlers[0]) and not is_closed(idlers[-1])
    assert descriptors() < 520
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    assert answer(reader) == (200, expected)
    for client in [reader, *idlers]:
        client.close()


def babble():
    """What is no request, or too large a one, gets an error or a closed connection."""
    expected = get(QUICK)
    for data in [
        b"\0\xff\x16\x03\x01" * 50 + b"\r\n\r\n",
        b"GET\r\n\r\n",
        b"GET /metrics HTTP/9.9\r\n\r\n",
        b"GET /metrics?token=" + TOKEN.encode() + b" HTTP/1.0\r\n\r\n",
        head(QUICK + "&spec=" + "a" * 100_000),
        head(QUICK + "&symbols" * 300),
        head(QUICK)[:-2] + b"Content-Length: 99999999999\r\n\r\n",
        head(QUICK)[:-2] + b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n",
    ]:
        try:
            with send(data) as connection:
                assert answer(connection)[0] >= 400, data[:60]
        except ConnectionError:
            pass
    with send(head(QUICK) * 3) as connection, connection.makefile("rb") as stream:
        for _ in range(3):
            assert stream.readline().split()[1] == b"200"
            length = int(http.client.parse_headers(stream)["Content-Length"])
            assert stream.read(length) == expected


def hold():
    """Twenty clients ask without a pause, beside one that keeps leaving its requests."""
    paths = [QUICK, LARGE, "/metrics", "/api/v1/sessions", "/api/v1/report?format=pprof", "/"]
    expected = {path: get(path) for path in (QUICK, LARGE)}
    seconds = float(sys.argv[5])
    ending = threading.Event()
    answers, failures = [0] * 20, []

    def ask(client):
        while not ending.is_set():
            path = paths[(client + answers[client]) % len(paths)]
            body = get(path)
            assert body == expected.get(path, body), f"{path} has another answer"
            answers[client] += 1

    def be_rude():
        while not ending.wait(0.05):
            with send(head(HANGING)), send(head(LARGE)), send(b"GET / HT"):
                time.sleep(0.05)

    threading.excepthook = lambda failure: failures.append(failure.exc_value)
    threads = [threading.Thread(target=ask, args=[client]) for client in range(20)]
    threads.append(threading.Thread(target=be_rude))
    for thread in threads:
        thread.start()
    sizes = []
    deadline = time.monotonic() + seconds
    while not failures and (time.monotonic() < deadline or min(answers) < 2 * len(paths)):
        time.sleep(0.05)
        sizes.append(resident_kilobytes())
    ending.set()
    for thread in threads:
        thread.join()
    assert not failures, failures
    early, late = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
    print(f"{sum(answers)} answers; at most {early} kB in the first half, {late} kB in the second")
    # The connections that are open at one moment account for up to two megabytes.
    assert late <= early + 2048 and late < 32_000


def main():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1024), hard))
    before = descriptors()
    {"leave": leave, "dawdle": dawdle, "babble": babble, "hold": hold}[SCENARIO]()
    wait_until(lambda: descriptors() <= before and not queries(), "all that was used is returned")


main()
