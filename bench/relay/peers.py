"""How each proxy is set up to split between two agents and to log every request."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from bench.relay import load
from tests.support.stores import free_port

PROXY_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
TOKEN = "bench"


class Running:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.admin = next(port for port in iter(free_port, None) if port != self.port)

    def start(self, *command, **environment):
        with (self.folder / "log").open("w") as log:
            self.process = psutil.Popen(
                ["taskset", "-c", str(PROXY_CORE), *map(str, command)],
                cwd=self.folder,
                env=os.environ | environment,
                stdout=log,
                stderr=log,
            )

    def _all(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:4]) for process in self._all())

    def megabytes(self):
        """Of the serving process."""
        return self.process.memory_info().rss / 2**20

    def megabytes_of_children(self):
        return sum(child.memory_info().rss for child in self._all()[1:]) / 2**20

    async def api(self, path, method="GET"):
        url, headers = f"http://127.0.0.1:{self.admin}/api/{path}", {"authorization": f"Bearer {TOKEN}"}
        return await asyncio.to_thread(fetch, urllib.request.Request(url, method=method, headers=headers))

    def end_of_log(self):
        return (self.folder / "log").read_text()[-2000:]

    def stop(self):
        for process in self._all() if self.process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


def fetch(request):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def _url(port):
    return f"http://127.0.0.1:{port}"


def shadowlane(proxy, agents, mirror=None, profile="openai-chat", storage=None):
    versions = {name: {"url": _url(agents[name])} for name in ("v1", "v2")}
    versions["v3"] = {"url": _url(agents["v2"]) + "/v3", "shadow_url": _url(agents[mirror or "shadow"])}
    arms = {"control": {"version": "v1"}, "candidate": {"version": "v1" if mirror else "v2"}}
    ports = {"gateway": proxy.port, "admin": proxy.admin, "tools": 0, "simulator": 0}
    config = {
        "listen": {name: f"127.0.0.1:{port}" for name, port in ports.items()},
        "storage": storage or {},
        "agents": {"support": {"profile": profile, "baseline": "v1", "versions": versions}},
        "metrics": {"resolved": {"type": "proportion", "per": "thread"}},
        # Only baseline threads are mirrored, so with a mirror both arms are the baseline.
        "experiments": {
            "ab": {
                "agent": "support",
                "arms": arms,
                "primary": "resolved",
                "plan": {"baseline": 0.7, "mde": 0.03},
            }
        },
        "shadows": {"try": {"agent": "support", "version": "v3", "budget": {"turns": 10**9}}},
    }
    if mirror == "shadow":
        config["shadows"]["try"]["concurrency"] = 600  # so that it keeps up, as Traefik's does
    (proxy.folder / "shadowlane.yaml").write_text(json.dumps(config))
    proxy.start(sys.executable, "-m", "shadowlane", "serve", SHADOWLANE_ADMIN_TOKEN=TOKEN)


def nginx(proxy, agents):
    pools = "".join(
        f"upstream {name} {{ server 127.0.0.1:{agents[name]}; keepalive 1000; }}" for name in ("v1", "v2")
    )
    folders = "".join(
        f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (proxy.folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid pid; events {{ worker_connections 8192; }}
        http {{ access_log access.log; {folders} {pools} keepalive_requests 10000000;
            split_clients $http_x_user_id $arm {{ 50% v1; * v2; }}
            server {{ listen 127.0.0.1:{proxy.port}; location / {{
                proxy_pass http://$arm; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        }} }} }}""")
    proxy.start("nginx", "-p", proxy.folder, "-c", "nginx.conf", "-e", "stderr")


def traefik(proxy, agents, mirror=None):
    services = {name: {"loadBalancer": {"servers": [{"url": _url(port)}]}} for name, port in agents.items()}
    services["split"] = {"weighted": {"services": [{"name": name, "weight": 1} for name in ("v1", "v2")]}}
    services["mirrored"] = {
        "mirroring": {"service": "split", "mirrors": [{"name": "shadow", "percent": 100}]}
    }
    router = {"rule": "PathPrefix(`/`)", "service": "mirrored" if mirror else "split"}
    (proxy.folder / "routes.yaml").write_text(
        json.dumps({"http": {"routers": {"all": router}, "services": services}})
    )
    proxy.start(
        "traefik",
        f"--entrypoints.web.address=127.0.0.1:{proxy.port}",
        "--providers.file.filename=routes.yaml",
        "--accesslog.filepath=access.log",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
    )


def litellm(proxy, agents):
    models = [
        {
            "model_name": "support",
            "litellm_params": {
                "model": "openai/support",
                "api_base": _url(agents[name]) + "/v1",
                "api_key": "none",
            },
        }
        for name in ("v1", "v2")
    ]
    settings = {"general_settings": {"master_key": "sk-bench"}, "litellm_settings": {"telemetry": False}}
    (proxy.folder / "litellm.yaml").write_text(json.dumps({"model_list": models} | settings))
    options = (
        "--config",
        "litellm.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        proxy.port,
        "--telemetry",
        "False",
    )
    proxy.start(
        "litellm", *options, LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True"
    )


def is_installed(peer):
    return peer is shadowlane or shutil.which(peer.__name__) is not None


@asynccontextmanager
async def running(peer, agents, **options):
    with tempfile.TemporaryDirectory(prefix="shadowlane-bench-") as folder:
        proxy = Running(Path(folder))
        peer(proxy, agents, **options)
        try:
            await _until_it_serves(proxy, proxy.admin if peer is shadowlane else proxy.port)
            if peer is shadowlane:
                await proxy.api("experiments/ab/start", "POST")
                if options.get("mirror"):
                    await proxy.api("shadows/try/start", "POST")
            yield proxy
        finally:
            proxy.stop()


async def _until_it_serves(proxy, last_to_open):
    async with asyncio.timeout(180):
        while proxy.process.poll() is None:
            with suppress(OSError, RuntimeError):
                socket.create_connection(("127.0.0.1", last_to_open)).close()
                return await load.back_to_back(proxy.port, 1, load.body(), 1, turns_a_thread=3)
            await asyncio.sleep(0.1)
    raise RuntimeError(f"it ended at its start:\n{proxy.end_of_log()}")


@asynccontextmanager
async def agents():
    """Their ports by name. From here on, this process shares their core."""
    os.sched_setaffinity(0, {LOAD_CORE})
    command = [sys.executable, "-m", "bench.relay.agents"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.kill()
