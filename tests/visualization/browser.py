"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

_TIMEOUT_SECONDS = 60
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "ArrowUp": 38, "ArrowDown": 40, "a": 65, "s": 83}
_CONTROL_MODIFIER = 2


class Browser:
    """One tab. `events` holds the protocol events since the last `open_page`."""

    def __init__(self, command_file, response_descriptor, download_directory):
        self.events = []
        self._command_file = command_file
        self._response_descriptor = response_descriptor
        self._download_directory = download_directory
        self._buffer = b""
        self._session = {}
        self.send_command(
            "Browser.setDownloadBehavior",
            behavior="allowAndName",
            downloadPath=str(download_directory),
            eventsEnabled=True,
        )

    def send_command(self, method, **params):
        self._command_file.write(
            json.dumps({"id": 1, "method": method, "params": params, **self._session}).encode() + b"\0"
        )
        while "id" not in (message := self._read_message()):
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open_page(self, path):
        """Load a local file in a new tab."""
        self._session = {}
        target = self.send_command("Target.createTarget", url="about:blank")
        self._session = self.send_command("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network"):
            self.send_command(f"{domain}.enable")
        self.events.clear()
        self.send_command("Page.navigate", url=path.as_uri())
        self._wait_for_event("Page.loadEventFired")

    def evaluate_script(self, expression):
        result = self.send_command("Runtime.evaluate", expression=expression, returnByValue=True, userGesture=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def send_key(self, key, control=False):
        text = "" if control else {"Enter": "\r", " ": " "}.get(key, "")
        options = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key], "modifiers": _CONTROL_MODIFIER * control}
        self.send_command("Input.dispatchKeyEvent", type="keyDown", text=text, **options)
        self.send_command("Input.dispatchKeyEvent", type="keyUp", **options)

    def replace_text(self, text):
        """Type over the content of the focused field."""
        self.send_key("a", control=True)
        self.send_command("Input.insertText", text=text)

    def wait_for_download(self):
        """Return the path of the next finished download."""
        return self._download_directory / self._wait_for_event("Browser.downloadProgress", state="completed")["guid"]

    def _wait_for_event(self, method, **expected):
        while True:
            for event in self.events:
                if event["method"] == method and expected.items() <= event["params"].items():
                    self.events.remove(event)
                    return event["params"]
            self.events.append(self._read_message())

    def _read_message(self):
        while b"\0" not in self._buffer:
            assert select.select([self._response_descriptor], [], [], _TIMEOUT_SECONDS)[0], "Chromium timed out"
            chunk = os.read(self._response_descriptor, 2**16)
            assert chunk, "Chromium exited"
            self._buffer += chunk
        message, self._buffer = self._buffer.split(b"\0", 1)
        return json.loads(message)


@contextmanager
def launch_browser(directory):
    """Yield a `Browser` that can resolve no host name, with its profile and downloads in `directory`."""
    options = ["--headless", "--remote-debugging-pipe", f"--user-data-dir={directory / 'profile'}", "--disable-gpu"]
    options += ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    if os.geteuid() == 0:  # Chromium's sandbox does not support root, which is the user in most containers.
        options.append("--no-sandbox")
    # Chromium reads commands from descriptor 3 and writes responses to descriptor 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Browser(process.stdin, process.stdout.fileno(), directory)
        finally:
            process.terminate()
