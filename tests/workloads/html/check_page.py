"""Uses the pages that tests/slow/opreport_html.bats has put into the current folder."""

import json
import unittest
from pathlib import Path

import page_test
from browser import SHIFT
from page_test import ROW

LONG_NAME = "storage::engine::compaction::Scheduler::pick_next_level_up"


class FileTest(page_test.PageTest):
    def tearDown(self):
        self.assertEqual(self.page.problems, [])
        fetched = {url for url in self.page.requests if not url.startswith("data:")}
        self.assertEqual(len(fetched), 1, fetched)

    def focused(self):
        return self.page.value(
            "(row => row && [row.closest('table').id, row.querySelector('span').textContent])"
            "(document.activeElement.closest('tr'))"
        )

    def test_the_mouse_zooms(self):
        page = self.open("two.html")
        self.assert_says("#summary", "100 samples of cycles")
        self.assert_says("#file-range", "2023-11-14 22:13:20 to 22:14:21")
        page.hover(self.box(0.5, 3))
        self.assertEqual(page.text("#detail"), "50.00% · 50 samples · http::parse in web")
        page.click(self.box(0.1, 2))
        page.hover(self.box(0.1, 3))
        self.assert_says("#detail", "7 samples · memcpy")
        page.hover(self.box(0.3, 3))
        self.assert_says("#detail", "5 samples · sys_read")
        self.assertEqual(self.names(), ["scan", "memcpy", "sys_read"])
        page.click("#reset-zoom")
        page.hover(self.box(0.9, 6))
        self.assert_says("#detail", "20 samples · walk")

    def test_the_graph_turns_over(self):
        page = self.open("two.html")
        page.click("#from-leaves")
        self.assertEqual(self.stack(0.1, 3), ["http::parse", "main", "web"])
        self.assertEqual(self.stack(0.92, 3), ["memcpy", "scan", "db"])

    def test_tables_sort_and_count_recursion_once(self):
        page = self.open("two.html")
        self.assertEqual(
            page.rows("functions")[:2],
            [["http::parse web", "40", "40.00%", "50.00%"], ["walk web", "20", "20.00%", "20.00%"]],
        )
        page.click("#functions td", "walk")
        self.assertEqual(
            sorted(page.rows("callers")),
            [["main web", "20", "20.00%"], ["walk web", "20", "20.00%"]],
        )
        page.click("#functions th button", "Total")
        self.assertEqual(self.names()[:3], ["main", "http::parse", "scan"])
        page.press("Enter")
        self.assertEqual(self.names()[0], "sys_read")

    def test_a_varying_period_is_shown_by_weight(self):
        page = self.open("weights.html")
        self.assertEqual(
            page.rows("functions")[:2],
            [["bulk app", "9,910", "99.10%", "99.10%"], ["rare app", "90", "0.90%", "0.90%"]],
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

    def test_a_link_keeps_everything_and_back_undoes_a_step(self):
        page = self.open("two.html")

        def look():
            parts = (
                "#file-range",
                "#baseline-name",
                "#scope",
                "#matched",
                "#chosen",
                "[aria-sort]",
            )
            return [self.texts(part) for part in parts], page.rows("functions")

        steps = [
            lambda: page.drag(self.moment(0.001), self.moment(0.5)),
            lambda: page.drag(self.moment(0.001), self.moment(0.01), SHIFT),
            lambda: page.click(self.box(0.5, 2)),
            lambda: page.press("/", *"pa|wa"),
            lambda: page.click("#functions th button", "Function"),
            lambda: page.click("#functions td", "walk"),
        ]
        looks = []
        for step in steps:
            looks.append(look())
            step()
            self.assertNotEqual(look(), looks[-1])
        last = look()
        page.click("#copy-link")
        link = page.clipboard()
        page.reload()
        self.assertEqual(look(), last)
        for earlier in reversed(looks):
            page.back()
            self.assertEqual(look(), earlier)
        page.open(link)
        self.assertEqual(look(), last)

    def test_a_damaged_link_still_opens(self):
        address = Path("two.html").resolve().as_uri()
        page = self.open(f"{address}#range=9-x&baseline=1e99-2e99&sort=__proto__&chosen=%&zoom=?")
        self.assert_says("#message", "zoom out")
        page.click("#message button", "Reset zoom")
        self.assertEqual(self.names()[0], "http::parse")

    def test_names_have_room_and_the_callers_are_near(self):
        for width in (400, 900, 1024):
            page = self.open("names.html", width)
            for _ in ("alone", "compared"):
                self.assertIn(LONG_NAME, self.names())
                self.assertGreater(page.box("#functions td.name")["width"], 200)
                self.assert_fits_the_window()
                page.press("b")
            page.click("#functions td", "json::parse(int)")
            self.assertEqual(self.names("callers"), [LONG_NAME])
            distance = page.box("#callers")["y"] - page.box("[aria-current=true]")["y"]
            self.assertLess(abs(distance), 350)

    def test_a_narrow_box_keeps_the_end_of_its_name(self):
        page = self.open("names.html")
        for name, room, expected in [
            (LONG_NAME, 30, "…Scheduler::pick_next_level_up"),
            (LONG_NAME, 11, "pick…vel_up"),
            ("void com.shop.Cart.add(int, long)", 10, "…Cart.add"),
            ("JS:*render /srv/page.js:10:2", 12, "JS:*render"),
            ("std::vector<a::b>::push_back", 12, "…push_back"),
        ]:
            pen = "{measureText: text => ({width: text.length})}"
            self.assertEqual(page.value(f"fitName({pen}, '{name}', {room})"), expected)

    def test_overloads_differ_and_a_name_can_be_copied(self):
        page = self.open("names.html")
        self.assertEqual(self.names()[:2], ["json::parse(int)", "json::parse(double)"])
        page.click("#functions td", "double")
        page.reload()
        page.click("#copy-name")
        self.assertEqual(page.clipboard(), "json::parse(double)")

    def test_notices_and_title(self):
        page = self.open("names.html")
        page.click("#notices summary")
        self.assert_says("#notice-list", "4 samples")
        self.assert_says("#notice-list", "truncated")
        self.assertRegex(page.value("document.title"), "^app · CPU cycles.* · 2023-11-14 22:13:20")

    def test_search(self):
        page = self.open("two.html")
        plain = self.colour(0.03, 3)
        page.click("#functions td", "walk")
        page.press("/", *"MEM")
        self.assertEqual(page.text("#matched"), "17.00% match")
        self.assertEqual(self.names(), ["memcpy"])
        self.assertEqual(page.text("#chosen"), "memcpy")
        self.assertNotEqual(self.colour(0.03, 3), plain)
        page.press("Enter")
        self.assert_says("#detail", "10 samples · memcpy")
        page.press("Enter")
        self.assert_says("#detail", "7 samples · memcpy")
        self.assertTrue(page.query("#reset-zoom", "disabled"))
        page.press("Enter", modifiers=SHIFT)
        self.assert_says("#matched", "1 of 2")
        for text, answer in [
            ("walk|scan", "50.00% match · regular expression"),
            ("^sys_", "5.00% match"),
            ("libc", "17.00% match"),
            ("/(/", "Not a regular expression"),
            ("absent", "No match. Type part of a name, a regular expression"),
        ]:
            page.press("Escape", "/", *text)
            self.assert_says("#matched", answer)

    def test_a_match_under_a_pixel_is_made_readable(self):
        page = self.open("deep.html")
        page.press("/", *"needle", "Enter")
        page.hover(self.box(0.5, 2))
        self.assert_says("#tip", "needle")

    def test_a_zoom_shows_the_callees_and_the_wheel_scrolls_the_page(self):
        page = self.open("deep.html", height=600)
        page.mouse("mouseWheel", self.box(0.5, 3), "none", deltaX=0, deltaY=40)
        page.wait_for("scrollY == 40")
        lowest = int((600 - page.box("#flame")["y"]) / ROW) - 1
        page.click(self.box(0.5, lowest))
        zoomed = int(page.text("#chosen")[1:])
        below = self.box(0.5, 4 + 8)
        self.assertLess(below["y"], 600)
        page.hover(below)
        self.assertEqual(page.text("#tip b"), f"f{zoomed + 8}")
        page.click("#levels")
        self.assertEqual(page.box("#flame")["height"], (4 + 60 - zoomed) * ROW)

    def test_dragging_selects_a_time_and_compares_it(self):
        page = self.open("two.html")
        page.drag(self.moment(0.5), self.moment(0.001))
        self.assert_says("#summary", "70 samples of cycles")
        self.assert_says("#file-range", "2023-11-14 22:13:20 to 22:13:51")
        self.assertNotIn("scan", self.names())
        page.click("#baseline")
        page.drag(self.moment(0.6), self.moment(0.999))
        self.assertEqual(page.rows("functions")[0][:3], ["scan db", "60.00%", "+60.00%"])
        self.assert_says("#baseline-name", "22:13:20 to 22:13:51")
        page.click("#stop-comparing")
        page.click(self.moment(0.5))
        self.assert_says("#message", "Nothing was sampled")

    def test_a_drag_keeps_the_zoom(self):
        page = self.open("two.html")
        page.click(self.box(0.9, 3))
        page.drag(self.moment(0.001), self.moment(0.5))
        self.assert_says("#scope", "in the stacks of walk")
        page.click(self.moment(0.001))
        self.assert_says("#message", "Nothing was sampled in walk")
        page.click(self.moment(0.025))
        self.assertEqual(self.names(), ["walk", "main"])

    def test_a_finger_scrolls_down_and_selects_sideways(self):
        page = self.open("two.html", 400, 600)
        page.swipe(self.moment(0.1), 0, -80)
        self.assertGreater(page.value("scrollY"), 0)
        self.assertEqual(page.value("location.hash"), "")
        page = self.open("two.html", 400, 600)
        page.swipe(self.moment(0.5), -170, 0)
        self.assert_says("#summary", "70 samples")

    def test_the_keyboard_alone(self):
        page = self.open("two.html")
        page.press("g", "ArrowDown", "ArrowDown", "ArrowDown")
        self.assert_says("#detail", "http::parse")
        page.press("ArrowRight", "Enter")
        self.assertEqual(page.text("#chosen"), "walk")
        self.assertFalse(page.query("#reset-zoom", "disabled"))
        page.press("Escape", "f", "ArrowDown", "ArrowRight", "Enter")
        self.assertEqual(page.text("#chosen"), "memcpy")
        self.assertEqual(self.names("callers"), ["http::parse", "scan"])
        for back in ("Escape", "ArrowRight"):
            self.assertEqual(self.focused(), ["callers", "http::parse"])
            page.press(back)
            self.assertEqual(self.focused(), ["functions", "memcpy"])
            page.press("ArrowLeft")
        page.press("t", "ArrowRight")
        self.assert_says("#summary", "50 samples")
        page.press("ArrowRight", modifiers=SHIFT)
        self.assert_says("#summary", "70 samples")

    def test_escape_clears_what_the_footer_says(self):
        page = self.open("two.html")
        page.press("b", "t", "ArrowRight", "/", "m", "Tab", "g", "ArrowDown", "ArrowDown", "Enter")
        for part in ("search", "zoom", "chosen", "range", "baseline"):
            page.wait_for(f"location.hash.includes('{part}=')")
            page.press("Escape")
            self.assertNotIn(f"{part}=", page.value("location.hash"))

    def test_colours_tell_kinds_and_follow_the_scheme(self):
        page = self.open("kinds.html")
        generated, kernel, native = (self.colour(across, 2) for across in (0.2, 0.5, 0.9))
        for channel, colour in enumerate((kernel, generated, native)):
            self.assertEqual(max(colour), colour[channel])
        self.assertEqual(self.texts("#legend li")[1:], ["native", "generated", "kernel"])
        page.set_scheme("dark")
        self.assertLess(sum(self.colour(0.9, 2)), sum(native) * 0.7)
        background = page.value("getComputedStyle(document.body).backgroundColor")
        self.assertEqual(background, "rgb(15, 18, 22)")

    def test_a_difference_is_coloured_and_shows_what_is_gone(self):
        page = self.open("difference.html")
        grown, shrunk = self.colour(0.3, 2), self.colour(0.97, 2)
        self.assertGreater(grown[0], grown[2])
        self.assertGreater(shrunk[2], shrunk[0])
        self.assertEqual(
            [(row[0], row[2]) for row in page.rows("functions")],
            [("grows app", "+70.00%"), ("gone app", "-20.00%"), ("shrinks app", "-50.00%")],
        )
        self.assertEqual(self.texts("#functions .swatch"), [])
        self.assert_says("#baseline-name", "2023-11-14 22:13:20 to 22:13:21")
        self.assert_says("#unseen", "20.00% of the baseline is in stacks that are gone")
        page.press("/", *"gone")
        self.assert_says("#matched", "0.00% match, was 20.00%")
        self.assertEqual(page.rows("callers"), [["app", "0.00%", "-20.00%"]])
        page.press("Enter")
        self.assert_says("#detail", "0.00% · 0 samples · was 20.00% (-20.00%) · gone")
        page.press("Escape")
        page.click("#absolute")
        self.assertEqual(page.rows("functions")[0][:3], ["grows app", "90K", "+88K"])

    def test_names_stay_text(self):
        page = self.open("hostile.html")
        self.assertEqual(
            self.names(),
            [
                "</script><script>document.title=1</script>",
                "<img src=x onerror=f()>&amp;\\x1b\\xff漢",
            ],
        )
        self.assertIn('<b>" · <i>e on </title><b>', page.value("document.title"))
        self.assertEqual(self.texts("img, i, td b"), [])
        self.assert_says("#notices", "no call stacks")

    def test_the_policy_lets_no_other_script_run(self):
        added = b"<script>document.body.dataset.ran = 1</script>"
        Path("added.html").write_bytes(Path("two.html").read_bytes() + added)
        page = self.open("added.html")
        self.assert_says("#summary", "100 samples")
        self.assertIsNone(page.query("body", "dataset.ran"))
        self.assertIn("Content Security Policy", page.problems.pop()["entry"]["text"])

    def test_a_file_that_is_cut_short_says_so(self):
        Path("cut.html").write_bytes(Path("two.html").read_bytes()[:-60])
        self.open("cut.html")
        self.assert_says("#starting", "cut short")

    def test_many_stacks_agree_with_opreport(self):
        page = self.open("large.html")
        report = json.loads(Path("large.json").read_text())
        self.assert_says("#summary", f"{report['samples']:,} samples")
        page.press("/", *"/^f41$/")
        row = next(row for row in report["rows"] if row["symbol"] == "f41")
        self.assertEqual(page.rows("functions")[0][1], f"{row['samples']:,}")
        self.assertEqual(page.rows("functions")[0][3], page.text("#matched").split()[0])
        page.press("Enter", "Enter")
        self.assert_says("#detail", "f41 in app")


if __name__ == "__main__":
    unittest.main(verbosity=2)
