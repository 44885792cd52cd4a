"""Uses the pages that tests/slow/opreport_html.bats has put into the current folder."""

import json
import unittest
from pathlib import Path

from browser import SHIFT, Browser

ROW = 18


class PageTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def open(self, name):
        self.browser.requests.clear()
        self.browser.problems.clear()
        self.browser.set_scheme("light")
        self.browser.open(name)
        return self.browser

    def tearDown(self):
        self.assertEqual(self.browser.problems, [])
        fetched = [url for url in self.browser.requests if not url.startswith("data:")]
        self.assertEqual(len(fetched), 1, fetched)

    def box(self, across, depth):
        return self.browser.point("#flame-canvas", across, depth * ROW + ROW / 2)

    def colour(self, across, depth):
        """Red, green and blue of the flame graph, just above a box's text."""
        return self.browser.value(f"""{{
            const canvas = document.getElementById("flame-canvas");
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            pen.drawImage(canvas, -Math.round(canvas.width * {across}), -{depth * ROW + 2});
            [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
        }}""")

    def assert_says(self, selector, text):
        self.assertIn(text, self.browser.text(selector))

    def column(self, table, place):
        return [row[place] for row in self.browser.rows(table)]

    def test_the_mouse_zooms(self):
        page = self.open("two.html")
        self.assert_says("#summary", "100 samples of cycles · 2023-11-14 22:13:20 to 22:14:21")
        page.hover(self.box(0.5, 3))
        self.assertEqual(page.text("#detail"), "50.00% · 50 samples · http::parse in web")
        page.click(self.box(0.1, 2))
        page.hover(self.box(0.1, 3))
        self.assert_says("#detail", "7 samples · memcpy")
        page.hover(self.box(0.3, 3))
        self.assert_says("#detail", "5 samples · sys_read")
        page.click(page.point("#reset-zoom"))
        page.hover(self.box(0.9, 6))
        self.assert_says("#detail", "20 samples · walk")

    def test_tables_sort_and_count_recursion_once(self):
        page = self.open("two.html")
        self.assertEqual(
            page.rows("functions")[:2],
            [
                ["40", "40.00%", "50.00%", "http::parse", "web"],
                ["20", "20.00%", "20.00%", "walk", "web"],
            ],
        )
        page.click(page.point("#functions tbody tr:nth-child(2)"))
        self.assertEqual(sorted(self.column("callers", 2)), ["main", "walk"])
        self.assertEqual(self.column("callers", 0), ["20", "20"])
        page.click(page.point("#functions th:nth-child(3) button"))
        self.assertEqual(self.column("functions", 3)[:3], ["main", "http::parse", "scan"])
        page.press("Enter")
        self.assertEqual(self.column("functions", 3)[0], "sys_read")

    def test_a_varying_period_is_shown_by_weight(self):
        page = self.open("weights.html")
        self.assertEqual(
            page.rows("functions")[:2],
            [["9,910", "99.10%", "99.10%", "bulk", "app"], ["90", "0.90%", "0.90%", "rare", "app"]],
        )
        page.hover(self.box(0.9, 3))
        self.assertEqual(page.text("#detail"), "99.10% · 9,910 events · bulk in app")

    def test_inlined_and_interpreted_functions_are_boxes(self):
        page = self.open("frames.html")
        page.hover(self.box(0.2, 3))
        self.assert_says("#detail", "10 samples · inner in [jit]")
        page.hover(self.box(0.7, 4))
        self.assert_says("#detail", "10 samples · work in [python]")
        red, green, blue = self.colour(0.7, 4)
        self.assertTrue(blue > red > green)

    def test_search(self):
        page = self.open("two.html")
        plain = self.colour(0.03, 3)
        page.press("/", *"MEM")
        self.assertEqual(page.text("#matched"), "17.00% match")
        self.assertEqual(self.column("functions", 3), ["memcpy"])
        self.assertNotEqual(self.colour(0.03, 3), plain)
        page.press("Enter")
        self.assert_says("#detail", "10 samples · memcpy")
        page.press("n")
        self.assert_says("#detail", "7 samples · memcpy")
        page.press("/", *"/^(main|walk)$/")
        self.assertEqual(page.text("#matched"), "70.00% match")
        page.press("Escape", "/", *"/(/")
        self.assertEqual(page.text("#matched"), "Not a regular expression")

    def test_dragging_selects_a_time_and_compares_it(self):
        page = self.open("two.html")
        page.drag(page.point("#timeline", 0.5), page.point("#timeline", 0.001))
        self.assert_says("#summary", "70 samples of cycles · 2023-11-14 22:13:20 to 22:13:51")
        self.assertNotIn("scan", self.column("functions", 3))
        page.click(page.point("#baseline"))
        page.drag(page.point("#timeline", 0.6), page.point("#timeline", 0.999))
        self.assertEqual(page.rows("functions")[0][:3], ["18", "60.00%", "+60.00%"])
        page.click(page.point("#timeline", 0.5))
        self.assertTrue(page.text("#summary").startswith("0 samples"))

    def test_the_keyboard_alone(self):
        page = self.open("two.html")
        page.press("g", "ArrowDown", "ArrowDown", "ArrowDown")
        self.assert_says("#detail", "http::parse")
        page.press("ArrowRight", "Enter")
        self.assertEqual(page.text("#chosen"), "walk")
        self.assertFalse(page.query("#reset-zoom", "disabled"))
        page.press("Escape")
        self.assertTrue(page.query("#reset-zoom", "disabled"))
        page.press("f", "ArrowDown", "ArrowDown", "ArrowRight", "Enter")
        self.assertEqual(page.text("#chosen"), "memcpy")
        self.assertEqual(self.column("callers", 2), ["http::parse", "scan"])
        page.press("t", "ArrowRight")
        self.assert_says("#summary", "50 samples")
        page.press("ArrowRight", modifiers=SHIFT)
        self.assert_says("#summary", "70 samples")

    def test_colours_tell_kinds_and_follow_the_scheme(self):
        page = self.open("kinds.html")
        generated, kernel, native = (self.colour(across, 2) for across in (0.2, 0.5, 0.9))
        for channel, colour in enumerate((kernel, generated, native)):
            self.assertEqual(max(colour), colour[channel])
        page.set_scheme("dark")
        self.assertLess(sum(self.colour(0.9, 2)), sum(native) * 0.7)
        background = page.value("getComputedStyle(document.body).backgroundColor")
        self.assertEqual(background, "rgb(20, 23, 28)")

    def test_a_difference_is_coloured_and_shows_what_is_gone(self):
        page = self.open("difference.html")
        grown, shrunk = self.colour(0.3, 2), self.colour(0.97, 2)
        self.assertGreater(grown[0], grown[2])
        self.assertGreater(shrunk[2], shrunk[0])
        changes = [(row[5], row[2]) for row in page.rows("functions")]
        self.assertEqual(
            changes, [("grows", "+70.00%"), ("gone", "-20.00%"), ("shrinks", "-50.00%")]
        )
        page.press("w")
        page.hover(self.box(0.1, 2))
        self.assert_says("#detail", "0.00% · 0 samples · was 20.00% (-20.00%) · gone")

    def test_names_stay_text(self):
        page = self.open("hostile.html")
        self.assertEqual(
            self.column("functions", 2),
            [
                "</script><script>document.title=1</script>",
                "<img src=x onerror=f()>&amp;\\x1b\\xff漢",
            ],
        )
        self.assertEqual(page.value("document.title"), "<i>e on </title><b>")
        self.assertEqual(page.value("document.querySelectorAll('img, b, i').length"), 0)
        self.assert_says("#summary", "no call stacks")

    def test_a_file_that_is_cut_short_says_so(self):
        Path("cut.html").write_bytes(Path("two.html").read_bytes()[:-60])
        self.open("cut.html")
        self.assert_says("#summary", "cut short")

    def test_many_stacks_agree_with_opreport(self):
        page = self.open("large.html")
        report = json.loads(Path("large.json").read_text())
        self.assert_says("#summary", f"{report['samples']:,} samples")
        page.press("/", *"/^f41$/")
        row = next(row for row in report["rows"] if row["symbol"] == "f41")
        self.assertEqual(page.rows("functions")[0][0], f"{row['samples']:,}")
        self.assertEqual(page.rows("functions")[0][2], page.text("#matched").split()[0])
        page.press("Enter", "Enter")
        self.assert_says("#detail", "f41 in app")


if __name__ == "__main__":
    unittest.main(verbosity=2)
