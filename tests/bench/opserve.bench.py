"""opserve alone, on a generated hour of 16 CPUs at 99 Hz with stacks, of which half is yet to come.

The page's own times are in explorer.bench.py.
"""

import fcntl
import gzip
import http.client
import os
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import harness

CLIENTS = 20
SCRAPE_SECONDS = 10


class Server:
    def __init__(self, session):
        command = ["opserve", "--session-dir", session, "--listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = urlsplit(self.process.stdout.readline().strip())

    def get(self, path):
        connection = http.client.HTTPConnection(self.address.netloc)
        connection.request("GET", f"{path}&{self.address.query}")
        response = connection.getresponse()
        body = response.read()
        connection.close()
        assert response.status == 200, body
        return body

    def seconds(self, path):
        start = time.monotonic()
        self.get(path)
        return time.monotonic() - start

    def cpu_of_queries(self):
        while len(harness.family(self.process.pid)) > 1:
            time.sleep(0.01)
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[15]) + int(fields[16])) / os.sysconf("SC_CLK_TCK")


def scrape(server):
    before = server.cpu_of_queries()
    profile = server.get(f"/debug/pprof/profile?seconds={SCRAPE_SECONDS}")
    cost = server.cpu_of_queries() - before
    harness.figure("scraping every 10 s (% of a core)", 100 * cost / SCRAPE_SECONDS)
    harness.figure("a scrape, unpacked (MiB)", len(gzip.decompress(profile)) / 2**20, at_most=4)


def crowd(server, report):
    ending = threading.Event()

    def ask():
        while not ending.is_set():
            server.get(report)

    clients = [threading.Thread(target=ask) for _ in range(CLIENTS)]
    for client in clients:
        client.start()
    times = []
    for _ in range(40):
        time.sleep(0.05)
        times.append(server.seconds("/metrics?"))
    ending.set()
    for client in clients:
        client.join()
    harness.figure(f"/metrics beside {CLIENTS} busy clients (ms)", 1000 * statistics.median(times))
    harness.figure("the server's peak memory (MB)", harness.peak_megabytes(server.process.pid))


def main(session):
    start = int(time.time()) - 1800
    current = session / "samples" / "current"
    current.mkdir(0o755, parents=True)
    subprocess.run(
        [harness.BUILD / "tests" / "make-day", current, "1", "24", str(start)], check=True
    )
    flags = ["format=folded", f"since=@{start}", f"until=@{start + 300}"]
    command = ["opreport", "--session-dir", session, *(f"--{flag}" for flag in flags)]
    report = "/api/v1/report?" + "&".join(flags)
    printed = min(harness.measure(command).wall for _ in range(3))

    harness.heading("opserve on 16 CPUs at 99 Hz, with stacks; the peer is opreport")
    server = Server(session)
    try:
        served = min(server.seconds(report) for _ in range(3))
        harness.figure("5 minutes of folded stacks (s)", served, printed, ratio=1.2)
        with (session / "lock").open("w") as lock:  # The holder of this lock is a recorder.
            fcntl.lockf(lock, fcntl.LOCK_EX)
            scrape(server)
        crowd(server, report)
    finally:
        server.process.terminate()
        server.process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
