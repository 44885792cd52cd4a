"""Drives Chromium over its DevTools pipe, with real mouse and key events."""

import base64
import fcntl
import json
import os
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
KEY_CODES = {"Enter": 13, "Escape": 27, "Tab": 9}
SHIFT = 8
PATIENCE = 60  # seconds
LOADED = "document.querySelector('#starting[hidden], #starting > span, form:not([id], [hidden])')"


def high_pipe():
    """A pipe whose ends cannot collide with the descriptors 3 and 4 that Chromium wants."""
    ends = os.pipe()
    moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in ends]
    for end in ends:
        os.close(end)
    return moved


class Browser:
    def __init__(self, width=1280, height=900):
        self.folder = tempfile.mkdtemp()
        command = ["chromium", *FLAGS, f"--user-data-dir={self.folder}"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")
        its_input, to_browser = high_pipe()
        self.from_browser, its_output = high_pipe()
        files = [
            (os.POSIX_SPAWN_DUP2, its_input, 3),
            (os.POSIX_SPAWN_DUP2, its_output, 4),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        self.pid = os.posix_spawnp(
            "chromium", [*command, "about:blank"], os.environ, file_actions=files, setsid=True
        )
        os.close(its_input)
        os.close(its_output)
        self.to_browser = os.fdopen(to_browser, "wb")
        self.unread = b""
        self.serial = 0
        self.session = {}
        self.problems = []  # exceptions, and what the console complained of
        self.requests = []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.call("Emulation.setTimezoneOverride", timezoneId="UTC")
        self.resize(width, height)

    def close(self):
        os.killpg(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self.to_browser.close()
        os.close(self.from_browser)
        shutil.rmtree(self.folder, ignore_errors=True)

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.from_browser, 1 << 20)
            if not more:
                raise RuntimeError("Chromium has ended")
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(message["params"])
        if message.get("method") == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        return message

    def call(self, method, **params):
        self.serial += 1
        message = {"id": self.serial, "method": method, "params": params, **self.session}
        self.to_browser.write(json.dumps(message).encode() + b"\0")
        self.to_browser.flush()
        while (answer := self.receive()).get("id") != self.serial:
            pass
        if "error" in answer:
            raise RuntimeError(f"{method}: {answer['error']}")
        return answer["result"]

    def value(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{expression}: {answer['exceptionDetails']}")
        return answer["result"].get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + PATIENCE
        while True:
            # A page that is being replaced cannot answer.
            with suppress(RuntimeError):
                if self.value(f"Boolean({expression})"):
                    return
            assert time.monotonic() < deadline, (expression, self.problems)
            time.sleep(0.02)

    def settle(self):
        """Waits until the page has nothing left to fetch or to draw."""
        self.wait_for("!document.querySelector('[aria-busy]')")
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def load(self, method, **params):
        self.value("window.isOld = true")
        self.call(method, **params)
        self.wait_for(f"!window.isOld && {LOADED}")
        self.settle()

    def open(self, address):
        """Loads a file or a URL afresh, even if only its fragment is new."""
        url = address if "://" in address else Path(address).resolve().as_uri()
        self.call("Page.navigate", url="about:blank")
        self.wait_for("location.href == 'about:blank'")
        self.load("Page.navigate", url=url)

    def reload(self):
        self.load("Page.reload")

    def back(self):
        self.value("new Promise(done => { onpopstate = () => done(); history.back(); })")
        self.settle()

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.settle()

    def set_scheme(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
        self.settle()

    def query(self, selector, member):
        return self.value(f"document.querySelector({json.dumps(selector)}).{member}")

    def text(self, selector):
        return self.query(selector, "textContent")

    def rows(self, table):
        return self.value(
            f"[...document.querySelectorAll('#{table} > tbody > [data-frame]')]"
            ".map(row => [...row.cells].map(cell => cell.textContent))"
        )

    def box(self, selector):
        return self.query(selector, "getBoundingClientRect().toJSON()")

    def point(self, selector, across=0.5, down=None):
        """`across` is a share of the width, and `down` is in pixels."""
        box = self.box(selector)
        down = box["height"] / 2 if down is None else down
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down}

    def mouse(self, kind, point, button="left", **more):
        self.call(
            "Input.dispatchMouseEvent", type=kind, button=button, clickCount=1, **point, **more
        )

    def hover(self, point):
        self.mouse("mouseMoved", point, "none")
        self.settle()

    def drag(self, start, end, modifiers=0):
        self.mouse("mousePressed", start, modifiers=modifiers)
        self.mouse("mouseMoved", end, modifiers=modifiers)
        self.mouse("mouseReleased", end, modifiers=modifiers)
        self.settle()

    def click(self, target, text=""):
        """`target` is a point, or a selector of which the first match with that text is meant."""
        if isinstance(target, str):
            found = (
                f"[...document.querySelectorAll({json.dumps(target)})].find(found => "
                f"found.checkVisibility() && found.textContent.includes({json.dumps(text)}))"
            )
            self.wait_for(found)
            target = self.value(f"""{{
                {found}.scrollIntoView({{block: "nearest"}});
                const {{x, y, width, height}} = {found}.getBoundingClientRect();
                ({{x: x + width / 2, y: y + height / 2}});
            }}""")
        self.drag(target, target)

    def swipe(self, start, across, down):
        def touch(kind, *points):
            self.call("Input.dispatchTouchEvent", type=kind, touchPoints=points)

        touch("touchStart", start)
        for part in (0.25, 0.5, 0.75, 1):
            touch("touchMove", {"x": start["x"] + part * across, "y": start["y"] + part * down})
        touch("touchEnd")
        self.settle()

    def choose(self, selector, value):
        """The list of a <select> is no part of the page, so no click can reach it."""
        self.value(f"""{{
            const select = document.querySelector({json.dumps(selector)});
            select.value = {json.dumps(value)};
            if (select.selectedIndex < 0) throw new Error("The list lacks that value.");
            select.dispatchEvent(new Event("change"));
        }}""")
        self.settle()

    def clipboard(self):
        self.call("Browser.grantPermissions", permissions=["clipboardReadWrite"])
        return self.value("navigator.clipboard.readText()")

    def press(self, *keys, modifiers=0):
        for key in keys:
            text = key if len(key) == 1 else "\r" if key == "Enter" else ""
            fields = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            self.call(
                "Input.dispatchKeyEvent", type="keyDown", text=text, modifiers=modifiers, **fields
            )
            self.call("Input.dispatchKeyEvent", type="keyUp", **fields)
        self.settle()

    def screenshot(self, path):
        self.settle()
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
