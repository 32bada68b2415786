"""Everything a person can set, as one frozen object. `rollcall.flags` fills it."""

from dataclasses import dataclass, field

from core.base.lazy import cached_property
from core.base.selectors import Selector
from core.config.rules import WatchRule
from core.config.stages import Stages
from core.kube import kinds
from core.kube.kinds import Kind

_RELOADER = "reloader.stakater.com"

ENV_VARS, ANNOTATIONS, RESTARTED_AT = STRATEGIES = ("env-vars", "annotations", "restarted-at")
HALT, UNDO = ON_FAILURE = ("halt", "undo")


@dataclass(frozen=True)
class AnnotationNames:
    """Reloader's annotation keys, which its flags can rename."""

    auto: str = f"{_RELOADER}/auto"
    search: str = f"{_RELOADER}/search"
    match: str = f"{_RELOADER}/match"
    ignore: str = f"{_RELOADER}/ignore"
    configmap: str = f"configmap.{_RELOADER}/reload"
    secret: str = f"secret.{_RELOADER}/reload"
    secretproviderclass: str = f"secretproviderclass.{_RELOADER}/reload"
    configmap_auto: str = f"configmap.{_RELOADER}/auto"
    secret_auto: str = f"secret.{_RELOADER}/auto"
    secretproviderclass_auto: str = f"secretproviderclass.{_RELOADER}/auto"
    pause_period: str = f"deployment.{_RELOADER}/pause-period"
    paused_at: str = f"deployment.{_RELOADER}/paused-at"
    rollout_strategy: str = f"{_RELOADER}/rollout-strategy"
    configmap_exclude: str = f"configmaps.exclude.{_RELOADER}/reload"
    secret_exclude: str = f"secrets.exclude.{_RELOADER}/reload"
    secretproviderclass_exclude: str = f"secretproviderclasses.exclude.{_RELOADER}/reload"

    def named(self, source_kind: str) -> str:
        return str(getattr(self, source_kind))

    def typed_auto(self, source_kind: str) -> str:
        return str(getattr(self, f"{source_kind}_auto"))

    def exclude(self, source_kind: str) -> str:
        return str(getattr(self, f"{source_kind}_exclude"))


@dataclass(frozen=True)
class FlapLimit:
    rolls: int
    seconds: float


@dataclass(frozen=True)
class Settings:
    # Who follows what
    dialects: tuple[str, ...] = ("reloader",)
    annotations: AnnotationNames = field(default_factory=AnnotationNames)
    auto_reload_all: bool = False
    track_keys: bool = False
    wave_cross_namespace: bool = False
    watcher_rules: tuple[WatchRule, ...] = ()

    # Scope
    namespaces: tuple[str, ...] = ()
    namespaces_to_ignore: tuple[str, ...] = ()
    namespace_selector: Selector = field(default_factory=Selector)
    resource_label_selector: Selector = field(default_factory=Selector)
    resources_to_ignore: tuple[str, ...] = ()
    ignored_workload_types: tuple[str, ...] = ()
    is_argo_rollouts: bool = False
    is_openshift: bool = True
    """Whether to look for DeploymentConfigs."""
    enable_csi_integration: bool = False
    knative_services: bool = False
    workload_kind: tuple[Kind, ...] = ()

    # When and how to roll
    reload_strategy: str = ENV_VARS
    reload_on_create: bool = False
    reload_on_delete: bool = False
    plain_secret_hash: bool = False
    quiet_period: float = 2.0
    max_concurrent_rollouts: int = 0
    max_failed_rollouts: int = 0
    healthy_period: float = 15.0
    stages: Stages = field(default_factory=Stages)
    bake: float = 60.0
    history: int = 0
    on_failure: str = HALT
    """What a failed change leads to, where neither the ConfigMap nor its namespace says."""
    flap_limit: FlapLimit | None = FlapLimit(20, 600)
    dry_run: bool = False

    # Reporting. The URLs often hold a credential.
    webhook_url: str = field(default="", repr=False)
    alert_on_reload: bool = False
    alert_webhook_url: str = field(default="", repr=False)
    alert_webhook_proxy: str = field(default="", repr=False)
    alert_sink: str = ""
    alert_additional_info: str = ""
    alert_template: str = ""
    alert_structured: bool = False
    emit_results: bool = False
    results_sink: str = field(default="", repr=False)
    forward_all: bool = False
    metrics_count_by_namespace: bool = False
    log_format: str = "text"
    log_level: str = "info"

    # Who may send
    audience: str = ""
    allowed_senders: tuple[str, ...] = ()
    token_file: str = "/oidc/token"

    # Running
    enable_ha: bool = False
    lease_duration: float = 15.0
    concurrency: int = 8
    watch_timeout: float = 60.0
    kubeconfig: str = ""
    context: str = ""
    as_user: str = ""
    as_groups: tuple[str, ...] = ()

    @cached_property
    def source_kinds(self) -> tuple[str, ...]:
        wanted = [kinds.CONFIGMAP, kinds.SECRET]
        if self.enable_csi_integration:
            wanted.append(kinds.PROVIDER_CLASS)
        return tuple(k for k in wanted if kinds.SOURCES[k].plural not in self.resources_to_ignore)

    @cached_property
    def workload_kinds(self) -> dict[str, Kind]:
        """The kinds that may be rolled, by the name that event subjects use."""
        wanted = [*kinds.ALWAYS, *self.workload_kind]
        if not self.is_openshift:
            wanted.remove(kinds.DEPLOYMENT_CONFIG)
        if self.is_argo_rollouts:
            wanted.append(kinds.ROLLOUT)
        if self.knative_services:
            wanted.append(kinds.KNATIVE_SERVICE)
        ignored = [kind for kind in kinds.ALWAYS if kind.plural in self.ignored_workload_types]
        return {kind.slug: kind for kind in wanted if kind not in ignored}

    def covers(self, namespace: str) -> bool:
        """The part of the scope that a name alone decides. The selector needs the labels too."""
        if self.namespaces:
            return namespace in self.namespaces
        return namespace not in self.namespaces_to_ignore

    def calls_webhook_on(self, verb: str) -> bool:
        return {"created": self.reload_on_create, "deleted": self.reload_on_delete}.get(verb, True)

    @property
    def selects_namespaces(self) -> bool:
        return bool(self.namespace_selector) and not self.namespaces
