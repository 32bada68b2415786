"""A stand-in for a kubelet's `exec`, which the real API server connects to. No program runs.

A pod's files are refreshed only when its annotations change. It knows `cat`, `ls` and `reload`,
which exits with 1 for the value `refused`, and never ends for `endless`.
"""

import base64
import hashlib
import json
import ssl
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

REFUSED, ENDLESS = "refused", "endless"
OUTPUT = "what the container printed"
_WEBSOCKET = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Containers:
    def __init__(self, ns, kubelet):
        self.ns, self.kubelet = ns, kubelet
        self.reloads = defaultdict(list)
        """By pod name, the value of `key` that each reload has read."""
        self.commands = []
        self.lag = 0
        """How many changes of a pod's annotations still leave its files as they are."""
        self.programs = {"cat", "ls", "reload"}
        self.unreachable = set()
        """The names of pods on a node that does not answer."""
        self.closed = threading.Event()
        self._files, self._annotations = {}, {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Exec)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*ns.cluster.server_cert)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.containers = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        ns.cluster.patch("Node", kubelet.node, {"status": status}, subresource="status")

    def close(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def run(self, name, command):
        """The exit code, or None for a program that is not there, and the output."""
        self.commands.append((name, command))
        if command[0] not in self.programs:
            return None, ""
        files = self._files_of(self.ns.get("Pod", name))
        if command[0] == "ls":
            return 0, "".join(f"{key}\n" for key in ("..data", *files))
        if command[0] == "cat":
            keys = [path.rpartition("/")[2] for path in command[1:]]
            return int(not files.keys() >= {*keys}), "".join(files.get(key, "") for key in keys)
        self.reloads[name].append(files["key"])
        if files["key"] == ENDLESS:
            self.closed.wait()
        return int(files["key"] == REFUSED), OUTPUT

    def _files_of(self, pod):
        """Those of its first volume."""
        uid, volume = pod["metadata"]["uid"], pod["spec"]["volumes"][0]
        kind = "secret" if "secret" in volume else "configmap"
        name = volume["secret"]["secretName"] if kind == "secret" else volume["configMap"]["name"]
        if self._annotations.get(uid) != (annotations := pod["metadata"].get("annotations")):
            self._annotations[uid], self.lag = annotations, self.lag - 1
            if self.lag < 0:
                self._files[uid] = self.kubelet._read(kind, self.ns.name, name)
        return self._files.get(uid) or self.kubelet.started_with[uid][f"{kind}/{name}"]


class _Exec(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path.split("/")[-2] in self.server.containers.unreachable:
            self.send_error(503)
            return
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + _WEBSOCKET).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof).decode())
        self.send_header("Sec-WebSocket-Protocol", self.headers["Sec-WebSocket-Protocol"])
        self.end_headers()
        code, output = self.server.containers.run(path.split("/")[-2], parse_qs(query)["command"])
        causes = [{"reason": "ExitCode", "message": str(code)}] * bool(code)
        status = {"status": "Success" if code == 0 else "Failure", "details": {"causes": causes}}
        for message in (b"\x01" + output.encode(), b"\x03" + json.dumps(status).encode()):
            size = len(message)
            self.wfile.write(
                b"\x82" + (bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2))
            )
            self.wfile.write(message)
        self.close_connection = True

    def log_message(self, *_):
        pass
