"""Argo CD and Flux, as a test drives them. Their controllers must reach this machine's loopback."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.e2e.apps import wait_for
from tests.support.objects import Handle


class Repository:
    """A Git repository on loopback. Its folder `templates` is also that of a Helm chart."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "templates").mkdir(parents=True)
        (folder / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
        self._git("init", "--initial-branch=main")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _SmartHttp)
        self._server.folder = folder
        self.url = f"http://127.0.0.1:{self._server.server_port}/.git"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def commit(self, manifests):
        for manifest in manifests:
            name = f"{manifest['kind']}-{manifest['metadata']['name']}.yaml"
            (self.folder / "templates" / name).write_text(json.dumps(manifest, indent=2))
        self._git("add", ".")
        who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        self._git(*who, "commit", "--allow-empty", "--no-gpg-sign", "--message=change")
        return self._git("rev-parse", "HEAD").strip()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _git(self, *args):
        return subprocess.check_output(["git", *args], cwd=self.folder, text=True)


class _SmartHttp(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _Tool:
    """It deploys the repository to a namespace, and puts right whatever drifts."""

    needs = ""

    def __init__(self, ns, repository):
        if not ns.cluster.serves(self.needs):
            pytest.skip(f"this cluster has no {self.needs}")
        self.ns, self.repository, self.app = ns, repository, None

    def push(self, *manifests):
        self.revision = self.repository.commit(manifests)
        self.app = self.app or self._create()
        self.look()

    def deploy(self, *manifests):
        self.push(*manifests)
        self.wait_green()

    def wait_green(self):
        wait_for(self.is_green, lambda: f"a sync of {self.revision}: {self.status}")

    @property
    def status(self):
        return self.app.get().get("status", {})

    def close(self):
        if self.app:
            self.app.delete()


class ArgoCD(_Tool):
    needs, options = "applications.argoproj.io", ()

    def look(self):
        """Returns once it has compared Git with the cluster."""
        self.app.annotate({"argocd.argoproj.io/refresh": "normal"})
        wait_for(lambda: "argocd.argoproj.io/refresh" not in self.app.annotations)

    def is_green(self):
        status = self.status
        sync, phase = status.get("sync", {}), status.get("operationState", {}).get("phase")
        return (sync.get("status"), sync.get("revision"), phase) == (
            "Synced",
            self.revision,
            "Succeeded",
        )

    def complaint(self):
        status = self.status
        is_red = status["sync"]["status"] != "Synced"
        return (
            str([status.get("operationState", {}).get("message"), status.get("conditions")])
            * is_red
        )

    def _create(self):
        spec = {
            "project": "default",
            "source": {
                "repoURL": self.repository.url,
                "path": "templates",
                "targetRevision": "main",
            },
            "destination": {"server": "https://kubernetes.default.svc", "namespace": self.ns.name},
            "syncPolicy": {
                "automated": {"selfHeal": True},
                "retry": {"limit": 5, "refresh": True},
                "syncOptions": self.options,
            },
        }
        metadata = {"name": self.ns.name, "namespace": "argocd"}
        kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
        self.ns.cluster.create(kind | {"metadata": metadata, "spec": spec})
        home = SimpleNamespace(cluster=self.ns.cluster, name="argocd")
        return Handle(home, self.needs, self.ns.name)


class ArgoCDServerSide(ArgoCD):
    options = ("ServerSideApply=true",)


class _Flux(_Tool):
    def look(self):
        asked = self.ns.cluster.unique("now")
        self.app.annotate({"reconcile.fluxcd.io/requestedAt": asked})
        wait_for(lambda: self.status.get("lastHandledReconcileAt") == asked)

    def is_green(self):
        ready = self._ready()
        return ready.get("status") == "True" and self.revision[:12] in ready["message"]

    def complaint(self):
        ready = self._ready()
        return ready["message"] * (ready["status"] != "True")

    def _ready(self):
        return next((c for c in self.status.get("conditions", ()) if c["type"] == "Ready"), {})

    def _create(self):
        spec = {"url": self.repository.url, "interval": "2s", "ref": {"branch": "main"}}
        self._add("source.toolkit.fluxcd.io/v1", "GitRepository", spec)
        return self._add(*self._app({"kind": "GitRepository", "name": "app"}))

    def _add(self, api_version, kind, spec):
        named = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "app"}}
        return self.ns.create(named | {"spec": spec})


class FluxKustomization(_Flux):
    needs = "kustomizations.kustomize.toolkit.fluxcd.io"

    def _app(self, source):
        spec = {"interval": "5s", "path": "templates", "prune": True, "sourceRef": source}
        spec["targetNamespace"] = self.ns.name
        return "kustomize.toolkit.fluxcd.io/v1", "Kustomization", spec


class FluxHelmRelease(_Flux):
    needs = "helmreleases.helm.toolkit.fluxcd.io"

    def _app(self, source):
        chart = {"chart": ".", "reconcileStrategy": "Revision", "sourceRef": source}
        spec = {"interval": "5s", "chart": {"spec": chart}, "driftDetection": {"mode": "enabled"}}
        return "helm.toolkit.fluxcd.io/v2", "HelmRelease", spec


TOOLS = (ArgoCD, ArgoCDServerSide, FluxKustomization, FluxHelmRelease)
