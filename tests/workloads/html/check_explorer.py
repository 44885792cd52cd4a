"""Uses the sessions that tests/slow/explorer.bats has put into the current folder."""

import gzip
import os
import signal
import subprocess
import time
import unittest
from pathlib import Path

import page_test
from browser import PATIENCE, SHIFT

START = 1_700_000_000
SPIKE = f"range={START + 3040}-{START + 3100}"
CALM = f"{START + 100}-{START + 220}"


class Server:
    def __init__(self, *flags):
        command = ["opserve", "--listen", "127.0.0.1:0", *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        self.url, self.token = self.address.split("?token=")

    def stop(self):
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()


class ServerTest(page_test.PageTest):
    def serve(self, *flags):
        server = Server(*flags)
        self.addCleanup(server.stop)
        return server

    def tearDown(self):
        """The console may tell of refused requests, but not of exceptions or of the policy."""
        problems = [
            problem
            for problem in self.page.problems
            if problem.get("entry", {}).get("source") != "network"
        ]
        self.assertEqual(problems, [])

    def groups(self):
        return dict(zip(self.texts("#groups .name"), self.texts("#groups .faint"), strict=True))


class ShopTest(ServerTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.server = Server("--session-dir", "alpha", "--source-dirs", ".")
        cls.addClassCleanup(cls.server.stop)

    def explore(self, state="", width=1280):
        return self.open(f"{self.server.address}#{state}", width, 1200)


class SelectingTest(ShopTest):
    def test_from_the_last_hour_to_the_spike_and_to_a_second(self):
        page = self.explore()
        self.assert_says("#range", "2023-11-14 22:33:20 to 23:33:20")
        self.assert_says("#axis-title", "CPU, in cores")
        self.assertEqual(self.groups(), {"web": "0.535", "db": "0.300", "backup": "0.100"})
        page.hover(self.moment(1860 / 3600))
        self.assertEqual(
            self.texts("#tip .pair"),
            ["web2.5 cores", "db0.300 cores", "backup0.100 cores", "total2.9 cores"],
        )
        page.hover(self.moment(2900 / 3600))
        self.assert_says("#tip", "Nothing was recorded")
        page.drag(self.moment(1850 / 3600), self.moment(1890 / 3600))
        self.assert_says("#range", "23:04:00 to 23:05:00")
        self.assert_says("#summary", "2.9 cores · 1,740 samples")
        self.assertEqual(self.stack(0.5, 5), ["web", "python", "start", "serve", "compress"])
        self.assertEqual(self.stack(0.01, 2), ["backup", "copy,all*"])
        page.click(self.moment(10.5 / 60))
        self.assert_says("#range", "23:04:10 to 23:04:11")
        self.assert_says("#summary", "29 samples")
        page.back()
        page.click("#later")
        self.await_text("#summary", "540 samples")
        page.click("#range")
        page.click("#presets button", "Everything")
        self.await_text("#range", "22:13:20 to 23:33:20")
        page.click("#range")
        page.query("#time-from", "value = '2023-11-14T23:33:00'")
        page.click("#time-form button")
        self.assert_says("#summary", "180 samples")
        self.assertTrue(all(url.startswith((self.server.url, "data:")) for url in page.requests))

    def test_a_month_has_the_same_sum(self):
        self.explore(f"range={START - 30 * 86400}-{START + 4800}")
        self.assert_says("#summary", f"{4600 * 9 + 1200:,} samples")
        self.assertEqual(self.groups()["db"], "0.300")

    def test_each_event_has_its_unit(self):
        page = self.explore(f"range={CALM}")
        for event, axis, summary, first in [
            ("Waiting", "in threads", "4 min of off-cpu · 2 threads", "db::Lock::acquire"),
            ("Wall time", "in threads", "5.8 min of wall · 2.9 threads", "db::Lock::acquire"),
            ("Allocations", "in bytes/s", "480 KiB of alloc · 4 KiB/s", "malloc"),
            ("Live heap", "in bytes", "880 KiB of heap at 2023-11-14 22:17:00", "malloc"),
            ("CPU", "in cores", "1.8 min of cpu-clock · 0.900 cores", "db::Table::scan"),
        ]:
            with self.subTest(event):
                page.click("#events button", event)
                self.assert_says("#summary", summary)
                self.assert_says("#axis-title", axis)
                self.assertIn(first, self.names()[:2])

    def test_the_live_heap_is_a_level(self):
        page = self.explore(f"range={CALM}&event=heap")
        self.assertEqual(self.groups(), {"python": "880 KiB"})
        page.hover(self.moment(9.5 / 120, axis=68))
        self.assertEqual(self.texts("#tip .pair"), ["python440 KiB"])

    def test_every_key_groups_and_filters(self):
        page = self.explore(f"range={CALM}")
        for key, value, cores in [
            ("container", "db", "0.300"),
            ("app", "python", "0.500"),
            ("comm", "app", "0.500"),
            ("tgid", "8", "0.300"),
            ("tid", "9", "0.100"),
            ("image", "[python]", "0.300"),
            ("symbol", "copy,all*", "0.100"),
            ("state", "running", "0.900"),
            ("cgroup", "/docker/bb", "0.300"),
            ("cpu", "0", "0.900"),
            ("host", "alpha", "0.900"),
            ("label:zone", "east", "0.900"),
        ]:
            with self.subTest(key):
                page.choose("#by", key)
                self.assertEqual(self.groups().get(value), cores, self.groups())
                page.click("[popovertarget=filter-menu]")
                page.choose("#filter-key", key)
                page.click("#values button", value)
                self.assert_says("#summary", f"{cores} cores")
                page.click(".chip")

    def test_only_the_frames_of_the_language(self):
        page = self.explore(f"{SPIKE}&filters=container:web")
        page.choose("#frames", "source")
        self.assertEqual(self.names(), ["compress", "render", "serve"])
        page.click("#from-leaves")
        self.assertEqual(self.stack(0.5, 3), ["compress", "serve", "python"])
        page.choose("#frames", "native")
        self.assertIn("eval", self.names())


class ExaminingTest(ShopTest):
    def test_a_function_has_neighbours_a_timeline_and_lines(self):
        page = self.explore(f"range={CALM}")
        page.click("#functions td", "render")
        self.await_text("#lines", "shop.py")
        self.assertEqual((self.names("callers"), self.names("callees")), (["serve"], ["malloc"]))
        self.assertEqual(
            self.texts("#lines .hot"),
            ["22.22%5    rows = load()", '33.33%6    return "<b>" + rows'],
        )
        page.hover(page.point("#own-timeline"))
        self.assert_says("#tip", "0.500 cores")
        page.click("#only-name")
        self.assert_says("#summary", "600 samples")

    def test_two_ranges_and_two_selections_compare(self):
        page = self.explore(SPIKE)
        page.click("[popovertarget=compare-menu]")
        page.click("#baselines button", "just before")
        self.assert_says("#baseline-name", "23:03:00 to 23:04:00")
        self.assertEqual(page.rows("functions")[0][:3], ["deflate python", "68.97%", "+68.97%"])
        self.assertIn(["db::Table::scan db", "10.34%", "-22.99%"], self.changes())
        page.click("#absolute")
        self.assertEqual(self.changes()[0], ["deflate python", "2", "+2"])
        self.assertIn(["db::Table::scan db", "0.300", "0"], self.changes())
        page.drag(self.moment(0.01), self.moment(0.49), SHIFT)
        page.click("#groups button", "db")
        self.assert_says("#baseline-name", "container:db · 2023-11-14 23:04:00 to 23:04:30")
        page.click("[popovertarget=compare-menu]")
        page.click("#baselines button", "keep this as the baseline")
        page.click(".chip")
        page.click("#groups button", "web")
        page.click("#by-share")
        self.assert_says("#baseline-name", "container:db · 2023-11-14 23:04:00 to 23:05:00")
        self.assert_says("#unseen", "100.00% of the baseline")

    def changes(self):
        return [row[:3] for row in self.page.rows("functions")]

    def download(self, title, name):
        self.page.click("[popovertarget=download-menu]")
        self.page.click("#download-menu button", title)
        path = Path(f"cpu-clock-2023-11-14-23-04-00.{name}")
        deadline = time.monotonic() + PATIENCE
        while not (path.exists() and path.stat().st_size):
            self.assertLess(time.monotonic(), deadline, self.page.text("#toast"))
            time.sleep(0.02)
        return path

    def test_downloads_hold_the_selection(self):
        page = self.explore(f"{SPIKE}&filters=container:db")
        page.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(Path.cwd()))
        folded = self.download("Folded", "folded").read_text()
        self.assertEqual(folded, "db;db;main;db::Table::scan 180\n")
        pprof = gzip.decompress(self.download("pprof", "pb.gz").read_bytes())
        self.assertIn(b"db::Table::scan", pprof)
        self.assertNotIn(b"compress", pprof)
        file = self.download("HTML", "html")
        self.assertNotIn(self.server.token, file.read_text())
        self.open(str(file))
        self.assert_says("#summary", "0.300 cores · 180 samples")

    def test_hosts_and_saved_profiles(self):
        page = self.open(self.serve("--session-dir", "alpha", "--session-dir", "beta").address)
        self.assertEqual(self.texts("#host option"), ["All 2 hosts", "alpha", "beta"])
        page.choose("#host", "beta")
        self.await_text("#summary", " 7 samples")
        self.assertEqual(self.names(), ["evict"])
        page = self.explore()
        self.assertFalse(self.is_shown("#host"))
        page.choose("#session", "before")
        self.await_text("#summary", "100 samples of cycles")

    def test_a_link_has_no_token_and_needs_one(self):
        page = self.explore(SPIKE)
        page.click("#functions td", "render")
        page.click("#copy-link")
        link = page.clipboard()
        self.assertTrue(link.startswith(f"{self.server.url}#{SPIKE}"), link)
        self.assertEqual([url for url in page.requests[1:] if self.server.token in url], [])
        page.open(link)
        self.assert_says("#chosen", "render")
        page.value("localStorage.clear()")
        page.reload()
        self.assert_says("form", "needs its token")
        page.call("Input.insertText", text=self.server.address)
        page.press("Enter")
        self.await_text("#summary", "1,740 samples")
        self.assertEqual(page.value("location.href"), link)
        page.click("#functions td", "malloc")
        page.back()
        self.assert_says("#chosen", "render")

    def test_empty_and_failed_states_have_a_way_out(self):
        server = self.serve("--session-dir", "alpha")
        page = self.open(f"{server.address}#range={START + 4050}-{START + 4100}")
        self.assert_says("#message", "No samples in this range")
        self.assert_says("#message", "covers 2023-11-14 22:13:20 to")
        page.click("#message button", "latest hour")
        self.await_text("#summary", "cores")
        page.open(f"{server.url}#filters=comm:absent")
        self.assert_says("#message", "comm:absent")
        page.hover(self.moment(0.5))
        self.assert_says("#tip", "The selection has no samples")
        page.click("#message button", "Remove the filters")
        server.process.send_signal(signal.SIGSTOP)
        try:
            page.mouse("mousePressed", self.moment(0.5))
            page.mouse("mouseReleased", self.moment(0.5))
            self.assertEqual(page.query("#view", "ariaBusy"), "true")
        finally:
            server.process.send_signal(signal.SIGCONT)
        page.settle()
        server.stop()
        page.press("[")
        self.await_text("#message", "The server does not answer")
        self.assert_says("#message", "Try again")

    def test_a_phone_has_room_for_everything(self):
        page = self.explore(f"{SPIKE}&baseline={CALM}&filters=container:web", 400)
        page.click("#functions td", "render")
        self.await_text("#lines", "shop.py")
        self.assert_fits_the_window()
        for menu in ("time", "filter", "compare", "download"):
            page.click(f"[popovertarget={menu}-menu]")
            self.assertLessEqual(page.box(f"#{menu}-menu")["right"], 400)
            page.press("Escape")


class LiveTest(ServerTest):
    def test_from_nothing_to_a_moving_picture(self):
        Path("live/samples/current").mkdir(parents=True)
        page = self.open(self.serve("--session-dir", "live").address)
        self.assert_says("#message", "Nothing has been recorded yet")
        page.click("#live")
        command = ["operf", "-d", "live", "nice", "sh", "-c", "while :; do :; done"]
        recorder = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
        self.addCleanup(recorder.wait)
        self.addCleanup(os.killpg, recorder.pid, signal.SIGINT)
        self.await_text("#summary", " of ")
        first = page.text("#summary")
        page.wait_for(f"document.getElementById('summary').textContent != '{first}'")
        self.assert_says("#range", "Last 1 h")
        page.click(self.moment(0.999))
        self.assertEqual(page.query("#live", "ariaPressed"), "false")


if __name__ == "__main__":
    unittest.main(verbosity=2)
