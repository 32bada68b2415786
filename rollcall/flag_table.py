"""The flags that `handler`, `exporter` and `run` share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from core.base import logs, selectors
from core.config import alert_template, stages
from core.config.settings import ON_FAILURE, STRATEGIES, AnnotationNames
from core.following.interest import DIALECTS
from rollcall import flag_values as read
from rollcall.flag_values import Texts


@dataclass(frozen=True)
class Flag:
    name: str
    parse: Callable[[Texts], Any]
    value: str
    """What to call its value. Empty for a switch."""
    help: str
    variable: str = ""
    """Another tool's variable that sets it too."""
    field: str = ""
    private: bool = False
    """A credential, or of use to this process alone, so it is not published."""
    alias: str = ""
    """Its name in Reloader 2."""

    @property
    def target(self) -> str:
        return self.field or self.name.lower().replace("-", "_")

    @property
    def own_variable(self) -> str:
        return "ROLLCALL_" + self.name.upper().replace("-", "_")


def _switch(name: str, text: str) -> Flag:
    return Flag(name, read.boolean, "", text)


def _rename(name: str, field: str) -> Flag:
    default = getattr(AnnotationNames, field)
    return Flag(name, read.annotation, "KEY", f"Use instead of {default}.", field=field)


def _unused(name: str, value: str, why: str) -> Flag:
    return Flag(name, read.text if value else read.boolean, value, f"No effect: {why}")


def _selector(given: Texts) -> selectors.Selector:
    return selectors.parse_reloader(read.entries(given))


def _template(given: Texts) -> str:
    return alert_template.check(given[-1])


FLAGS = (
    Flag(
        "dialects",
        read.some_of(*DIALECTS),
        "LIST",
        "Whose annotations to read: reloader (default), kubepkg, wave.",
    ),
    _switch("auto-reload-all", "Follow every referenced source unless a workload opts out."),
    _switch("track-keys", "Follow only the keys that pods use."),
    _switch("wave-cross-namespace", "Let Wave's extras name other namespaces."),
    Flag(
        "resource-watcher-config",
        read.text,
        "FILE",
        "Resource watcher's rules.",
        "RESOURCE_WATCHER_CONFIG_PATH",
        private=True,
    ),
    Flag("namespaces", read.namespaces, "LIST", "Watch only these.", "KUBERNETES_NAMESPACE"),
    Flag("namespaces-to-ignore", read.namespaces, "LIST", "Watch all but these."),
    Flag("namespace-selector", _selector, "SELECTOR", "Act only in namespaces with these labels."),
    Flag(
        "resource-label-selector", _selector, "SELECTOR", "Follow only sources with these labels."
    ),
    Flag(
        "resources-to-ignore",
        read.some_of("configmaps", "secrets"),
        "KIND",
        "configmaps or secrets.",
    ),
    Flag("ignored-workload-types", read.some_of("jobs", "cronjobs"), "LIST", "jobs, cronjobs."),
    _switch("is-Argo-Rollouts", "Roll Argo Rollouts."),
    Flag("is-openshift", read.unless_false, "BOOL", "false: do not look for DeploymentConfigs."),
    _switch("enable-csi-integration", "Follow Secrets Store CSI rotation."),
    _switch("knative-services", "Roll Knative Services."),
    Flag(
        "workload-kind",
        read.custom_kinds,
        "SPEC",
        "Also roll [Kind=]group/version/plural[:path.to.template].",
    ),
    Flag(
        "reload-strategy",
        read.one_of(*STRATEGIES),
        "NAME",
        "env-vars (default), annotations or restarted-at.",
    ),
    _switch("reload-on-create", "Roll when a source is created."),
    _switch("reload-on-delete", "Roll when a source is deleted."),
    _switch("plain-secret-hash", "Put Reloader's unkeyed hash of a Secret in the marker."),
    Flag(
        "quiet-period", read.seconds(0, 30), "TIME", "Wait for sources to be quiet this long (2s)."
    ),
    Flag(
        "max-concurrent-rollouts",
        read.number(0, 1000),
        "N",
        "Rollouts in progress at once (0: any number).",
    ),
    Flag(
        "max-failed-rollouts",
        read.number(0, 1000),
        "N",
        "While this many rolls are failed, start no other (0: off).",
    ),
    Flag(
        "healthy-period",
        read.seconds(0.1, 3600),
        "TIME",
        "How long new pods must stay available for a roll to succeed (15s).",
    ),
    Flag(
        "stages",
        lambda given: stages.parse(given[-1]),
        "SIZES",
        "Roll every change in stages, such as 1,10%,50% (off).",
    ),
    Flag("bake", read.seconds(0, 86400), "TIME", "How long a stage must stay healthy (60s)."),
    Flag(
        "history",
        read.number(0, 100),
        "N",
        "Contents to keep of every ConfigMap (0: only of those that are staged or may be undone).",
    ),
    Flag(
        "on-failure",
        read.one_of(*ON_FAILURE),
        "NAME",
        "When a ConfigMap's change breaks a workload: halt (default) or undo.",
    ),
    Flag("flap-limit", read.flap_limit, "N/TIME", "Rolls of one workload (20/10m; 0: any number)."),
    _switch("dry-run", "Write nothing; log what would be done."),
    Flag(
        "webhook-url",
        read.url,
        "URL",
        "Call this on each change, and restart nothing.",
        private=True,
    ),
    Flag(
        "alert-on-reload",
        read.enabled,
        "",
        "Alert on each roll, failure and halt.",
        "ALERT_ON_RELOAD",
    ),
    Flag(
        "alert-webhook-url", read.url, "URL", "Where alerts go.", "ALERT_WEBHOOK_URL", private=True
    ),
    Flag(
        "alert-webhook-proxy",
        read.url,
        "URL",
        "A proxy for alerts.",
        "ALERT_WEBHOOK_PROXY",
        private=True,
        alias="alert-proxy",
    ),
    Flag(
        "alert-sink",
        read.text,
        "NAME",
        "slack, teams, teams-workflows or gchat; else plain text.",
        "ALERT_SINK",
    ),
    Flag("alert-structured", read.enabled, "", "JSON in place of plain text.", "ALERT_STRUCTURED"),
    Flag(
        "alert-additional-info",
        read.text,
        "TEXT",
        "Put before each alert.",
        "ALERT_ADDITIONAL_INFO",
        private=True,
    ),
    Flag(
        "alert-template",
        _template,
        "JSON",
        "The body of an alert, with ${workload} and the like.",
        private=True,
    ),
    _switch("emit-results", "Send a CloudEvent for each roll, deferral, failure and outcome."),
    Flag("results-sink", read.url, "URL", "Where those go (K_SINK).", private=True),
    _switch("forward-all", "Also announce sources that nobody follows."),
    Flag(
        "metrics-count-by-namespace",
        read.enabled,
        "",
        "Count reloads by namespace too.",
        "METRICS_COUNT_BY_NAMESPACE",
    ),
    Flag("log-format", read.text, "NAME", "text (default) or json.", private=True),
    Flag(
        "log-level",
        read.one_of(*logs.LEVELS),
        "NAME",
        "debug, info (default), warning or error.",
        private=True,
    ),
    Flag(
        "audience",
        read.text,
        "NAME",
        "Take only events with a token for this audience.",
        private=True,
    ),
    Flag(
        "allowed-senders",
        read.entries,
        "LIST",
        "The users that may send; a trailing * matches the rest.",
        private=True,
    ),
    Flag(
        "token-file",
        read.text,
        "FILE",
        "The bearer token to send, if it exists (/oidc/token).",
        private=True,
    ),
    _switch("enable-ha", "Elect one exporter to send."),
    Flag(
        "lease-duration",
        read.seconds(1, 600),
        "TIME",
        "How long a dead leader blocks the next (15s).",
        alias="leader-election-lease-duration",
    ),
    Flag(
        "concurrency", read.number(1, 256), "N", "API requests, and events, in flight at once (8)."
    ),
    Flag(
        "watch-timeout", read.seconds(1, 3600), "TIME", "Renew each watch within this time (60s)."
    ),
    Flag("kubeconfig", read.text, "FILE", "Instead of KUBECONFIG or ~/.kube/config.", private=True),
    Flag("context", read.text, "NAME", "The kubeconfig context.", private=True),
    Flag("as", read.text, "USER", "The user to impersonate.", field="as_user", private=True),
    Flag(
        "as-group",
        tuple,
        "GROUP",
        "A group to impersonate. It may be repeated.",
        field="as_groups",
        private=True,
    ),
    _rename("auto-annotation", "auto"),
    _rename("configmap-annotation", "configmap"),
    _rename("secret-annotation", "secret"),
    _rename("configmap-auto-annotation", "configmap_auto"),
    _rename("secret-auto-annotation", "secret_auto"),
    _rename("secretproviderclass-annotation", "secretproviderclass"),
    _rename("secretproviderclass-auto-annotation", "secretproviderclass_auto"),
    _rename("configmap-exclude-annotation", "configmap_exclude"),
    _rename("secret-exclude-annotation", "secret_exclude"),
    _rename("secretproviderclass-exclude-annotation", "secretproviderclass_exclude"),
    _rename("auto-search-annotation", "search"),
    _rename("search-match-annotation", "match"),
    _rename("ignore-annotation", "ignore"),
    _rename("pause-deployment-annotation", "pause_period"),
    Flag(
        "pause-deployment-time-annotation",
        read.annotation,
        "KEY",
        "No effect: a pause is kept in the record.",
        field="paused_at",
    ),
    _unused("sync-after-restart", "", "changes during downtime are always caught."),
    _unused("enable-pprof", "", "pprof is for Go programs."),
    _unused("pprof-addr", "ADDRESS", "pprof is for Go programs."),
    _unused("metrics-addr", "ADDRESS", "--host and --metrics-port say where metrics are."),
    _unused("health-addr", "ADDRESS", "the probes are on --metrics-port."),
    _unused("leader-election-id", "NAME", "the Lease has a fixed name."),
    _unused("leader-election-namespace", "NAME", "the Lease is in Rollcall's own namespace."),
    _unused("leader-election-renew-deadline", "TIME", "it follows from --lease-duration."),
    _unused("leader-election-retry-period", "TIME", "it follows from --lease-duration."),
    _unused("leader-election-release-on-cancel", "", "a leader that stops always releases."),
)
