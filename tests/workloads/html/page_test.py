"""What the checks of the HTML report and of the explorer share."""

import json
import unittest

from browser import Browser

ROW = 18


class PageTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.page = Browser()
        cls.addClassCleanup(cls.page.close)

    def open(self, address, width=1280, height=900):
        self.page.resize(width, height)
        self.page.set_scheme("light")
        self.page.requests.clear()
        self.page.problems.clear()
        self.page.open(address)
        return self.page

    def box(self, across, depth):
        return self.page.point("#flame", across, depth * ROW + ROW / 2)

    def moment(self, across, axis=46):
        """A point of the timeline, at a share of its time. `axis` is the room for its values."""
        box = self.page.box("#timeline")
        x = box["x"] + axis + across * (box["width"] - axis)
        return {"x": x, "y": box["y"] + box["height"] / 2}

    def colour(self, across, depth):
        """Red, green and blue of the flame graph, just above a box's text."""
        return self.page.value(f"""{{
            const canvas = document.getElementById("flame");
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            pen.drawImage(canvas, -Math.round(canvas.width * {across}), -{depth * ROW + 3});
            [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
        }}""")

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.page.value(f"[...{found}].map(found => found.textContent)")

    def names(self, table="functions"):
        return self.texts(f"#{table} > tbody > tr > .name > span")

    def stack(self, across, depth):
        """The names of the graph's boxes below its root, at a share of its width."""
        names = []
        for level in range(1, depth + 1):
            self.page.hover(self.box(across, level))
            names.append(self.page.text("#tip b"))
        return names

    def is_shown(self, selector):
        return self.page.query(selector, "checkVisibility()")

    def assert_says(self, selector, text):
        self.assertIn(text, self.page.text(selector))
        self.assertTrue(self.is_shown(selector), selector)

    def await_text(self, selector, text):
        found = f"document.querySelector({json.dumps(selector)})"
        self.page.wait_for(f"{found}.textContent.includes({json.dumps(text)})")
        self.page.settle()

    def assert_fits_the_window(self):
        root = "document.documentElement"
        self.assertLessEqual(self.page.value(f"{root}.scrollWidth - {root}.clientWidth"), 0)
