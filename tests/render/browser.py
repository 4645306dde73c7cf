"""Headless Chromium, driven over a pipe by its DevTools protocol."""

import json
import os
import subprocess
from base64 import b64decode
from contextlib import contextmanager

_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]


class Page:
    def __init__(self, process):
        self._process, self._session, self._sent, self._unread = process, {}, 0, b""
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._sent:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has exited"
            self._unread += chunk
        text, self._unread = self._unread.split(b"\0", 1)
        self.events.append(message := json.loads(text))
        return message

    def open(self, path, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1}
        self.call("Emulation.setDeviceMetricsOverride", **size, mobile=width < 600)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def hover(self, element, across=0.5, down=0.5):
        """Point at the element that the JavaScript `element` gives, and return the tip's lines."""
        x, y = self.evaluate(f"""(async () => {{
            {element}.scrollIntoView({{block: "center"}});
            for (let i = 0; i < 2; i++) await new Promise(requestAnimationFrame);
            const box = {element}.getBoundingClientRect();
            return [box.left + box.width * {across}, box.top + box.height * {down}];
        }})()""")
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return self.evaluate("tip.hidden ? [] : [...tip.children].map(line => line.textContent)")

    def screenshot(self):
        return b64decode(self.call("Page.captureScreenshot")["data"])


@contextmanager
def chromium(program, profile, *flags):
    # Chromium reads its commands from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *_FLAGS, *flags]
    command.append(f"--user-data-dir={profile}")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
