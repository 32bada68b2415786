"""Starts Rollcall's programs as a user does, under the chart's service accounts."""

import shutil
import subprocess
from urllib.parse import urlsplit

from rollcall.local.process import free_port
from tests.support import forking, rbac
from tests.support.cluster import ROOT
from tests.support.namespace import Namespace
from tests.support.programs import Exporter, Handler, Pair, Run
from tests.support.waiting import TIMEOUT

HOME = "rollcall-system"
ADMIN = object()


class Launcher:
    """Each method takes a scope, then flags, then these options.

    The scope is a Namespace, several, or None for the whole cluster. `--quiet-period` is 0 unless
    a flag sets it.

    env      more variables
    home     the name of Rollcall's own namespace, with its key and Lease; by default a shared one
    account  a service account in `home`, or ADMIN; by default the chart's for that program
    server   the URL of a proxy in front of the API server
    in_pod   give credentials as a pod gets them, in `program.account_dir`, and no kubeconfig
    cold     start a new interpreter, where the launcher would fork (see forking.py)
    wait     False: do not wait until it is ready
    """

    def __init__(self, cluster, forks=False):
        self.cluster, self._forks = cluster, forks
        self.programs = []

    def handler(self, scope, *flags, port=None, **options):
        return self._start(Handler, scope, flags, port=port or free_port(), **options)

    def exporter(self, scope, *flags, sink, **options):
        """`sink` is a URL, anything with a `url`, or None to leave the flag out."""
        flags = [*(["--sink", getattr(sink, "url", sink)] if sink else []), *flags]
        return self._start(Exporter, scope, flags, metrics_port=free_port(), **options)

    def run(self, scope, *flags, **options):
        """One process cannot have both of the chart's accounts, so it is ADMIN by default."""
        options = {"account": ADMIN, "port": free_port(), "metrics_port": free_port(), **options}
        return self._start(Run, scope, flags, **options)

    def pair(self, scope, *flags, wait=True, **options):
        # An event sent before the handler listens would wait out a back-off.
        handler = self.handler(scope, *flags, wait=wait, **options)
        return Pair(handler, self.exporter(scope, *flags, sink=handler, wait=wait, **options))

    def command(self, *args, env=None, stdin="", home=HOME):
        """Run `rollcall ARGS` to its end as the administrator. Gives a CompletedProcess."""
        return subprocess.run(
            [*forking.ROLLCALL, *map(str, args)],
            input=stdin,
            env={**self._environment(home), **(env or {})},
            cwd=self.cluster.directory,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )

    def accounts(self, home=HOME, values=None):
        """The chart's service accounts in `home`, by default with every optional permission.

        For other permissions, call this with a new `home` and chart values before launching.
        """
        home = str(home)
        if home in self.cluster.accounts:
            assert values is None, f"{home} already has accounts; other values need another home"
        else:
            self.cluster.accounts[home] = rbac.accounts(self.cluster, home, values)
        return self.cluster.accounts[home]

    def close(self):
        for program in reversed(self.programs):
            program.kill()
        # A later test's commands would take it for their own installation's settings.
        for home in filter(None, (program.publishes_in for program in self.programs)):
            self.cluster.delete("ConfigMap", "reloader-meta-info", home)

    def _environment(self, home):
        return {**self.cluster.environment(), "PYTHONPATH": str(ROOT), "POD_NAMESPACE": home}

    def _start(
        self,
        role,
        scope,
        flags,
        *,
        port=None,
        metrics_port=None,
        env=None,
        home=HOME,
        account=None,
        server=None,
        in_pod=False,
        cold=False,
        wait=True,
    ):
        verb, home = role.__name__.lower(), str(home)
        name = self.cluster.unique(verb)
        directory = self.cluster.directory / name
        directory.mkdir()
        scope = [scope] if isinstance(scope, Namespace) else list(scope or ())

        command = [*forking.ROLLCALL, verb]
        command += ["--port", port] if port else []
        command += ["--metrics-port", metrics_port] if metrics_port else []
        command += [f"--namespaces={','.join(map(str, scope))}"] if scope else []
        command += ["--host", "127.0.0.1"] if in_pod else []
        if not any(str(flag).startswith("--quiet-period") for flag in flags):
            command += ["--quiet-period=0"]

        account = account or getattr(self.accounts(home), verb)
        if account is ADMIN:
            self.cluster.ensure_namespace(home)
            token = self.cluster.token
        else:
            token = self.cluster.token_for(account, home)

        # A killed program leaves its temporary files; here they go with the cluster.
        variables = {**self._environment(home), "HOME": str(directory), "TMPDIR": str(directory)}
        if in_pod:
            del variables["KUBECONFIG"]
            variables |= self._pod_credentials(directory / "account", token, home, server)
        else:
            kubeconfig = directory / "kubeconfig"
            self.cluster.write_kubeconfig(kubeconfig, token, server=server, namespace=home)
            variables["KUBECONFIG"] = str(kubeconfig)

        program = role(name, [*command, *flags], directory / "log", {**variables, **(env or {})})
        program.port, program.metrics_port, program.scope = port, metrics_port, scope
        program.cluster, program.home = self.cluster, home
        program.publishes_in = (env or {}).get("RELOADER_NAMESPACE")
        program.account_dir = directory / "account"
        if self._forks and not cold:
            program.spawn = forking.spawn
        self.programs.append(program)
        program.start()
        return program.wait_ready() if wait else program

    def _pod_credentials(self, directory, token, home, server):
        directory.mkdir()
        (directory / "token").write_text(token)
        (directory / "namespace").write_text(home)
        shutil.copy(self.cluster.ca_file, directory / "ca.crt")
        address = urlsplit(server or self.cluster.url)
        return {
            "KUBERNETES_SERVICE_HOST": address.hostname,
            "KUBERNETES_SERVICE_PORT": str(address.port),
            "ROLLCALL_SERVICE_ACCOUNT_DIR": str(directory),
        }
