"""Reads a task's compose files as services. They are untrusted, so they reach only the task's own folder."""

from __future__ import annotations

import contextlib
import graphlib
import ipaddress
import itertools
import os
import platform
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentbox import PolicyError
from agentbox.integrations._compose_keys import Keys
from agentbox.integrations._compose_text import parse_yaml, read_env_file, read_text
from agentbox.integrations._service import Build, Healthcheck, Service, Volume

_MOST_SERVICES = 16  # As many as agentbox.link takes.
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_CONDITIONS = ("service_started", "service_healthy", "service_completed_successfully")
_ARCHITECTURES = {"x86_64": ("amd64", "x86_64"), "aarch64": ("arm64", "aarch64")}
# These concern Docker's own bookkeeping, or ask for what a cell has anyway.
_WITHOUT_EFFECT = (
    *("expose", "ports", "init", "labels", "logging", "pull_policy"),
    *("stop_grace_period", "stop_signal", "shm_size", "mem_reservation"),
)


def inside(root: Path, path: Path) -> Path:
    """Returns the real path, or refuses it if that is not in the task's folder."""
    real = Path(os.path.realpath(path)) if "\0" not in str(path) else None
    if real is None or not real.is_relative_to(os.path.realpath(root)):
        raise PolicyError(f"{str(path)!r} is outside the task's folder, {root}")
    return real


class Compose:
    """Compose files, each merged over the last. Paths start at `folder`, and must stay in `root`.

    The files see only `variables` and the folder's .env, and none of the host's variables.
    """

    def __init__(self, folder: Path, root: Path, variables: Mapping[str, str]) -> None:
        self._folder, self._root = folder.absolute(), root
        self._names: list[str] = []
        self._variables = dict(variables)
        self.document: dict[str, Any] = {}
        if (folder / ".env").is_file():
            self._variables = read_env_file(inside(root, folder / ".env"), variables) | self._variables

    def add_file(self, path: Path) -> None:
        self.add_text(str(path), read_text(path))

    def add_text(self, name: str, text: str) -> None:
        self._names.append(name)
        with _prefixed(name):
            document = parse_yaml(text, self._variables)
            if not isinstance(document, dict) or not isinstance(document.get("services"), dict):
                raise PolicyError("expected a mapping under the key services")
            self.add(document)

    def add(self, document: dict[str, Any]) -> None:
        services = {name: _in_long_form(name, keys) for name, keys in document["services"].items()}
        self.document = _merged(self.document, document | {"services": services})

    def services(self) -> dict[str, Service]:
        """Raises PolicyError, which names the key, for whatever cells cannot honour."""
        with _prefixed(" + ".join(self._names)):
            top = Keys("", self.document)
            top.ignore("version", "name")
            internal = _internal_networks(top.table("networks"))
            volumes = top.table("volumes")
            for name in volumes:
                volumes.table(name).ignore("name", "labels")
            table = top.table("services")
            if not 1 <= len(list(table)) <= _MOST_SERVICES:
                top.refuse("services", f"expected from 1 to {_MOST_SERVICES}")
            keys = {name: table.table(name) for name in table}
            services = {name: self._service(name, keys[name]) for name in keys}
            _connect(services, keys, internal)
            top.refuse_the_rest()
            _check_order(services, keys)
            _check_sharing(services)
            return services

    def _service(self, name: str, keys: Keys) -> Service:
        keys.ignore(*_WITHOUT_EFFECT)
        _check_host_features(keys)
        limits, needs = _resources(keys), keys.table("depends_on")
        service = Service(
            image=keys.text("image"),
            build=self._build(keys),
            entrypoint=keys.words("entrypoint"),
            command=keys.words("command"),
            environment=self._environment(keys),
            user=keys.text("user"),
            working_dir=keys.text("working_dir"),
            keeps_input_open=keys.flag("stdin_open") | keys.flag("tty"),
            restarts=_restarts(keys),
            depends_on={other: _condition(needs.table(other)) for other in needs},
            healthcheck=_healthcheck(keys.table("healthcheck")),
            volumes=[*self._volumes(keys), *(Volume(each.split(":")[0]) for each in keys.texts("tmpfs"))],
            cpus=min(filter(None, [keys.number("cpus"), limits.number("cpus")]), default=None),
            memory=min(filter(None, [keys.size("mem_limit"), limits.size("memory")]), default=None),
            processes=int(keys.number("pids_limit") or limits.number("pids") or 0) or None,
            names=[name, *filter(None, [keys.text("hostname"), keys.text("container_name")])],
            extra_hosts=_extra_hosts(keys.table("extra_hosts")),
            is_default=keys.flag("x-default"),
        )
        if not service.image and not service.build:
            keys.refuse("image", "a service needs an image or a build")
        for place in filter(None, [service.working_dir, *(volume.target for volume in service.volumes)]):
            if not posixpath.isabs(place):
                raise PolicyError(f"{keys.place}: {place!r} must be an absolute path")
        return service

    def _path(self, keys: Keys, key: str, path: str, start: Path | None = None) -> Path:
        with _prefixed(f"{keys.place}.{key}"):
            if path.startswith("~") or "://" in path:
                raise PolicyError(f"{path!r} is outside the task's folder, {self._root}")
            return inside(self._root, (start or self._folder) / path)

    def _assignments(self, keys: Keys) -> dict[str, str]:
        """A name with no value takes that of the variable, if there is one."""
        given = {name: keys.text(name) for name in keys}
        filled = {name: self._variables.get(name) if text is None else text for name, text in given.items()}
        return {name: text for name, text in filled.items() if text is not None}

    def _environment(self, keys: Keys) -> dict[str, str]:
        found: dict[str, str] = {}
        for item in keys.items("env_file"):
            entry = keys.child("env_file", {"path": item} if isinstance(item, str) else item)
            path = self._path(keys, "env_file", entry.text("path") or "")
            if entry.flag("required", True) or path.exists():
                found |= read_env_file(path, self._variables)
        return found | self._assignments(keys.table("environment"))

    def _build(self, service: Keys) -> Build | None:
        if service.get("build") is None:
            return None
        keys = service.table("build")
        keys.ignore("labels", "tags", "cache_from", "cache_to", "pull")
        context = self._path(keys, "context", keys.text("context") or ".")
        dockerfile = self._path(keys, "dockerfile", keys.text("dockerfile") or "Dockerfile", context)
        arguments = self._assignments(keys.table("args"))
        return Build(context, dockerfile, arguments, keys.text("target"), not keys.flag("no_cache"))

    def _volumes(self, service: Keys) -> Iterator[Volume]:
        for item in service.items("volumes"):
            keys = service.child("volumes", item)
            kind, source, target = keys.text("type"), keys.text("source") or "", keys.text("target")
            is_read_only = keys.flag("read_only")
            keys.ignore("consistency")
            if not target or kind not in ("bind", "volume", "tmpfs"):
                service.refuse("volumes", "each needs a target, and the type bind, volume or tmpfs")
            if kind != "bind":
                yield Volume(target, name=source)
            elif (path := self._path(service, "volumes", source)).exists():
                if ":" in f"{path}{target}":  # PATH:AT would be split elsewhere, and name another path.
                    service.refuse("volumes", "a path cannot have a colon")
                yield Volume(target, str(path), path, is_read_only)
            else:
                yield Volume(target, name=str(path))  # Docker makes an empty folder.


@contextlib.contextmanager
def _prefixed(place: str) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise PolicyError(f"{place}: {error}" if place else str(error)) from None


def _in_long_form(name: str, service: object) -> dict[str, object]:
    """Turns the short forms into mappings, so that files merge key by key."""
    keys = Keys(f"services.{name}", service)
    values = {key: keys.get(key) for key in keys}
    if isinstance(values.get("build"), str):
        values["build"] = {"context": values["build"]}
    if isinstance(build := values.get("build"), dict) and isinstance(build.get("args"), list):
        values["build"] = build | {"args": _split(Keys(f"{keys.place}.build", build).texts("args"))}
    if isinstance(values.get("environment"), list):
        values["environment"] = _split(keys.texts("environment"))
    if isinstance(values.get("extra_hosts"), list):
        entries = keys.texts("extra_hosts")
        values["extra_hosts"] = _split(
            [each if "=" in each else each.replace(":", "=", 1) for each in entries]
        )
    for key in ("depends_on", "networks"):
        if isinstance(values.get(key), list):
            values[key] = dict.fromkeys(keys.texts(key))
    if "volumes" in values:
        values["volumes"] = [
            _long_volume(keys, item) if isinstance(item, str) else item for item in keys.items("volumes")
        ]
    return values


def _split(assignments: list[str]) -> dict[str, str | None]:
    parts = (each.partition("=") for each in assignments)
    return {name: value if equals else None for name, equals, value in parts}


def _long_volume(keys: Keys, text: str) -> dict[str, str]:
    if ":" not in text:
        return {"type": "volume", "target": text}
    source, target, *rest = text.split(":")
    options = set(",".join(rest).split(",")) - {""}
    if not source or options - {"ro", "rw", "z", "Z", "cached", "delegated", "consistent"}:
        keys.refuse("volumes", f"expected SOURCE:TARGET, with ro or rw after it, not {text!r}")
    kind = "bind" if source[0] in "./~" else "volume"
    return {"type": kind, "source": source, "target": target, "read_only": str("ro" in options)}


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    result = dict(old)
    for key, value in new.items():
        before = old.get(key)
        if isinstance(before, dict) and isinstance(value, dict | None):
            result[key] = _merged(before, value or {})
        elif isinstance(before, list) and isinstance(value, list):
            result[key] = value if key in ("command", "entrypoint", "test") else before + value
        else:
            result[key] = value
    return result


def _check_host_features(keys: Keys) -> None:
    for key in ("privileged", "read_only"):
        if keys.flag(key):
            keys.refuse(key, "not supported by agentbox")
    if more := {each.upper().removeprefix("CAP_") for each in keys.texts("cap_add")} - {"SYS_PTRACE"}:
        keys.refuse("cap_add", f"a cell cannot have {', '.join(sorted(more))}")
    system, _, architecture = (keys.text("platform") or "linux").partition("/")
    if system != "linux" or architecture.split("/")[0] not in ("", *_ARCHITECTURES[platform.machine()]):
        keys.refuse("platform", f"this host is linux/{platform.machine()}")


def _extra_hosts(keys: Keys) -> dict[str, str]:
    addresses = {}
    for name in keys:
        if not _HOST_NAME.fullmatch(name):
            keys.refuse(name, "expected a host name")
        try:
            addresses[name] = str(ipaddress.ip_address((keys.text(name) or "").strip("[]")))
        except ValueError:
            keys.refuse(name, "expected an IP address")
    return addresses


def _resources(keys: Keys) -> Keys:
    resources = keys.table("deploy").table("resources")
    resources.table("reservations").ignore("cpus", "memory")
    return resources.table("limits")


def _restarts(keys: Keys) -> str:
    when = keys.text("restart") or "no"
    if when not in ("no", "false", "always", "unless-stopped", "on-failure"):
        keys.refuse("restart", "expected no, always, unless-stopped or on-failure")
    return {"false": "no", "unless-stopped": "always"}.get(when, when)


def _condition(keys: Keys) -> str:
    keys.ignore("restart")  # It concerns only the command `docker compose restart`.
    if not keys.flag("required", True):
        keys.refuse("required", "not supported by agentbox")
    condition = keys.text("condition") or _CONDITIONS[0]
    if condition not in _CONDITIONS:
        keys.refuse("condition", f"expected one of {', '.join(_CONDITIONS)}")
    return condition


def _healthcheck(keys: Keys) -> Healthcheck:
    keys.ignore("start_interval")
    test = ["CMD-SHELL", *keys.texts("test")] if isinstance(keys.get("test"), str) else keys.texts("test")
    if test and test != ["NONE"] and (test[0] not in ("CMD", "CMD-SHELL") or len(test) < 2):
        keys.refuse("test", "expected CMD or CMD-SHELL with a command, or NONE")
    return Healthcheck(
        ["NONE"] if keys.flag("disable") else test,
        keys.seconds("interval"),
        keys.seconds("timeout"),
        keys.seconds("start_period"),
        int(keys.number("retries") or 0),
    )


def _internal_networks(table: Keys) -> dict[str, bool]:
    """Says of each network whether it has no way out."""
    internal = {"default": False}
    for name in table:
        keys = table.table(name)
        keys.ignore("name", "labels")
        if keys.text("driver") not in (None, "bridge"):
            keys.refuse("driver", "expected bridge")
        internal[name] = keys.flag("internal")
    return internal


def _connect(services: dict[str, Service], all_keys: dict[str, Keys], internal: dict[str, bool]) -> None:
    """Gives each service the names that others know it by, and says whether it has a way out."""
    joined: dict[str, set[str]] = {}
    for name, service in services.items():
        keys = all_keys[name]
        mode, networks = keys.text("network_mode"), keys.table("networks")
        if mode not in (None, "none", "bridge") or (mode and list(networks)):
            keys.refuse("network_mode", "expected none or bridge, and no networks beside it")
        for network in networks:
            if network not in internal:
                networks.refuse(network, "it is not declared under the top-level networks")
            service.names += networks.table(network).texts("aliases")
        for other, _, alias in (link.partition(":") for link in keys.texts("links")):
            if other not in services:
                keys.refuse("links", f"there is no service {other!r}")
            service.depends_on.setdefault(other, _CONDITIONS[0])
            services[other].names.append(alias or other)
        if mode is None:
            joined[name] = set(networks) or {"default"}
        service.has_egress = mode == "bridge" or not all(internal[each] for each in joined.get(name, ()))
    for one, other in itertools.combinations(joined, 2):
        if not joined[one] & joined[other]:
            all_keys[one].refuse("networks", f"cells share one network, so it cannot be kept from {other!r}")
    owners: dict[str, str] = {}
    for name, service in services.items():
        service.names = service.names if name in joined else []
        for each in service.names:
            if not _HOST_NAME.fullmatch(each) or owners.setdefault(each.lower(), name) != name:
                raise PolicyError(f"services.{name}: {each!r} is not a host name, or is another service's")


def _check_order(services: dict[str, Service], keys: dict[str, Keys]) -> None:
    for name, service in services.items():
        for other in service.depends_on.keys() - services.keys():
            keys[name].refuse("depends_on", f"there is no service {other!r}")
    try:
        graphlib.TopologicalSorter({name: each.depends_on for name, each in services.items()}).prepare()
    except graphlib.CycleError as error:
        raise PolicyError(f"depends_on: {' -> '.join(error.args[1])} is a cycle") from None


def _check_sharing(services: dict[str, Service]) -> None:
    """Each cell has its own copy of a writable volume, so no other would see what it wrote."""
    uses = [(name, volume) for name, each in services.items() for volume in each.volumes if volume.name]
    for (one, first), (other, second) in itertools.permutations(uses, 2):
        is_written = not (first.is_read_only and second.is_read_only)
        if one != other and is_written and Path(first.name).is_relative_to(second.name):
            why = f"{first.name!r} is shared with {other!r}, and cells cannot share a writable volume"
            raise PolicyError(f"services.{one}.volumes: {why}")
