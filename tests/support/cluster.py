"""An administrator's view of the local control plane, independent of Rollcall's own client."""

import itertools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode

import yaml

from rollcall.local import binaries
from rollcall.local.controlplane import ApiError, ControlPlane
from tests.support.waiting import wait_for

ROOT = Path(__file__).resolve().parents[2]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool


class Cluster(ControlPlane):
    """Objects are plain dicts, and a refusal raises ApiError, which has a `status`.

    A `kind` is "Deployment", "deployments" or, if ambiguous, "services.serving.knative.dev".
    """

    def __init__(self, **options):
        super().__init__(**options)
        self._resources = {}
        self._numbers = itertools.count(1)
        self.accounts = {}
        """The chart's service accounts, by the namespace they were installed in."""

    def unique(self, stem):
        return f"{stem}-{next(self._numbers)}"

    def path(self, kind, name="", namespace=""):
        resource = self.resource(kind)
        parts = ["/apis" if "/" in resource.api_version else "/api", resource.api_version]
        if namespace and resource.namespaced:
            parts += ["namespaces", namespace]
        return "/".join([*parts, resource.plural, *([quote(name)] if name else [])])

    def create(self, manifest, namespace="", **query):
        return self.request(
            "POST", self._path_of(manifest, namespace, query, named=False), manifest
        )

    def replace(self, manifest, namespace="", **query):
        return self.request("PUT", self._path_of(manifest, namespace, query), manifest)

    def apply(self, manifest, namespace="", **query):
        """Server-side apply, with strict validation."""
        query = {"fieldManager": "tests", "force": "true", "fieldValidation": "Strict", **query}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return self.request("PATCH", self._path_of(manifest, namespace, query), manifest, headers)

    def get(self, kind, name, namespace=""):
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind, name, namespace=""):
        """The object, or None."""
        return tolerate(404, self.get, kind, name, namespace)

    def list(self, kind, namespace="", **query):
        return self.request("GET", f"{self.path(kind, '', namespace)}?{urlencode(query)}")["items"]

    def patch(self, kind, name, patch, namespace="", *, type="merge", subresource=""):
        path = self.path(kind, name, namespace) + (f"/{subresource}" if subresource else "")
        return self.request("PATCH", path, patch, {"Content-Type": _PATCH_TYPES[type]})

    def delete(self, kind, name, namespace="", **options):
        """With an empty name, delete all of that kind. What is already gone is no error."""
        options = {"propagationPolicy": "Background", **options}
        return tolerate(404, self.request, "DELETE", self.path(kind, name, namespace), options)

    def ensure_namespace(self, name, **metadata):
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}
        )
        self.service_account("default", name)  # pods are refused until it exists

    def service_account(self, name, namespace):
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
        tolerate(409, self.create, account, namespace)

    def token_for(self, account, namespace, *, audiences=(), seconds=86400):
        spec = {"audiences": list(audiences), "expirationSeconds": seconds}
        path = self.path("ServiceAccount", account, namespace) + "/token"
        return self.request("POST", path, {"spec": spec})["status"]["token"]

    def kubeconfig_for(self, account, namespace, *, server=None):
        """A service account's kubeconfig. An HTTPS proxy as `server` can use `server_cert`."""
        path = self.directory / self.unique("kubeconfig")
        token = self.token_for(account, namespace)
        return self.write_kubeconfig(path, token, server=server, namespace=namespace)

    @property
    def server_cert(self):
        """The certificate and key files of a loopback server that this cluster's clients trust."""
        return self.directory / "server.crt", self.directory / "server.key"

    def helm(self, *args, stdin=""):
        """Run Helm as the administrator, from the root of the checkout, and return its output."""
        done = subprocess.run(
            [binaries.find("helm"), *args],
            input=stdin,
            env=self.environment(),
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, f"helm failed: {done.stderr}"
        return done.stdout

    def install_crd(self, api_version, kind, plural=None, *, status=True):
        """Serve a custom kind: by its real CRD if ROLLCALL_TEST_CRDS has it, else by a stand-in.

        `status=False` leaves out the stand-in's status subresource.
        """
        group, version = api_version.split("/")
        plural = plural or kind.lower() + ("es" if kind.endswith("s") else "s")
        name = f"{plural}.{group}"
        if name in self._resources:
            return
        real = _real_crd(name)
        tolerate(409, self.create, real or _stand_in_crd(group, version, kind, plural, status))
        wait_for(lambda: name in self._discover() and self._has(self.path(name)), f"the CRD {name}")

    def uninstall_crd(self, name):
        self.delete("CustomResourceDefinition", name)
        wait_for(lambda: not self.find("CustomResourceDefinition", name))
        wait_for(lambda: name not in self._discover())

    def serves(self, kind):
        return kind.lower() in self._resources or kind.lower() in self._discover()

    def resource(self, kind):
        found = self._resources.get(kind.lower()) or self._discover().get(kind.lower())
        assert found, f"the cluster serves no {kind}; a custom kind needs install_crd() first"
        return found

    def _discover(self):
        resources = {}
        for found in self._served():
            group = found.api_version.rpartition("/")[0]
            qualified = (f"{found.plural}.{group}", f"{found.api_version}/{found.kind}")
            for word in (found.kind, found.plural, *qualified):
                resources.setdefault(word.lower(), found)
        self._resources = resources
        return resources

    def _served(self):
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                group_name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    api_version = f"{group_name}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", ()):
                        kind, plural = entry["responseKind"]["kind"], entry["resource"]
                        yield Resource(api_version, kind, plural, entry["scope"] == "Namespaced")

    def _path_of(self, manifest, namespace, query, named=True):
        metadata = manifest["metadata"]
        name = metadata["name"] if named else ""
        path = self.path(kind_of(manifest), name, metadata.get("namespace") or namespace)
        return f"{path}?{urlencode(query)}"


class ThriftyCluster(Cluster):
    """For the suite, which is short of CPU. Benchmarks keep Kubernetes' and Go's defaults."""

    def __init__(self, apiserver_args=(), **options):
        args = ["--enable-priority-and-fairness=false", *apiserver_args]
        super().__init__(apiserver_args=args, **options)

    def environment(self):
        # Go's defaults spend much on collecting garbage, and on threads that look for work.
        return super().environment() | {"GOGC": "400", "GOMAXPROCS": "1"}


def kind_of(manifest):
    return f"{manifest['apiVersion']}/{manifest['kind']}"


def tolerate(status, call, *args):
    """The result of the call, or None if the API answers with that status."""
    try:
        return call(*args)
    except ApiError as error:
        if error.status != status:
            raise
        return None


def _real_crd(name):
    folder = os.environ.get("ROLLCALL_TEST_CRDS")
    if not folder:
        return None
    files = sorted(Path(folder).glob("*.yaml"))
    assert files, f"ROLLCALL_TEST_CRDS names {folder}, which holds no .yaml file"
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    for file in files:
        if name in (text := file.read_text()):
            for crd in yaml.load_all(text, loader):
                if crd and crd["metadata"]["name"] == name:
                    crd["spec"].pop("conversion", None)  # its webhook does not run here
                    return crd
    return None


def _stand_in_crd(group, version, kind, plural, status):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}} if status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            # Groups under k8s.io are refused without it.
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }
