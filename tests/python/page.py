"""Starts `tilewave ui`, and asks it what its page does."""

import http.client
import json
import signal
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

AWKWARD = 'C:\\it\'s "a" & $HOME `b` %PATH% ^ ! ‘é’ \\'
SLOW_LAYERS = "\n".join(f"conv input=1x128x{n}x96 weight=128x128x3x3 pad=1" for n in range(64, 464))


class Server:
    def __init__(self, url):
        self.url, self.port, self.root = url, urlsplit(url).port, urlsplit(url).path

    def request(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def call(self, name, status=200, **request):
        response = self.request("POST", f"{self.root}api/{name}", json.dumps(request))
        assert response.status == status, response.text
        return json.loads(response.text)

    def settings(self, **request):
        return {each["name"]: each for each in self.call("settings", **request)["settings"]}

    def progress_when(self, is_reached):
        while not is_reached(progress := self.call("tuning/progress")):
            assert progress["state"] == "running", progress
            time.sleep(0.05)
        return progress

    def tune(self, text, **request):
        self.call("tuning/start", text=text, **request)
        return self.progress_when(lambda progress: progress["state"] != "running")


@contextmanager
def serving(env, *flags, program=("tilewave",)):
    with subprocess.Popen(
        [*program, "ui", *flags], env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Server(process.stdout.readline().strip())
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
