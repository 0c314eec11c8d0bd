"""An environment for Harbor that needs no Docker. Only Harbor's own Python imports this module.

Each command runs under bubblewrap with a scratch folder as its root, and the machine's programs mounted
read-only. So Harbor's commands on its fixed paths, `rm` among them, reach only that folder.
"""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", sys.prefix)
# Installing needs the machine's way to its package index.
INHERITED = ("PIP_", "UV_", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Folder(BaseEnvironment):
    def __init__(self, *args, root, **kwargs):
        self.root = Path(root)
        self.running = set()
        super().__init__(*args, **kwargs)

    @staticmethod
    def type():
        return "folder"

    @property
    def capabilities(self):
        return EnvironmentCapabilities()

    def _validate_definition(self):
        if not (self.root / "app").is_dir():
            raise FileNotFoundError(f"{self.root} has no project in app/")

    def outside(self, path):
        return self.root / str(path).lstrip("/")

    async def start(self, force_build):
        for name in ("logs/agent", "logs/verifier", "logs/artifacts", "tmp", "home", "refused"):
            self.outside(name).mkdir(parents=True, exist_ok=True)
        # If pip fails, the test must fail too, and not fetch an installer from the web.
        self.outside("refused/curl").symlink_to(shutil.which("false"))

    async def stop(self, delete):
        for process in self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self.outside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self.outside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self.outside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self.outside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        with self.outside("commands.log").open("a") as log:
            log.write(f"{command} {env}\n")
        variables = {name: value for name, value in os.environ.items() if name.upper().startswith(INHERITED)}
        variables |= {"HOME": "/home", "PATH": f"/refused:{sys.prefix}/bin:/usr/bin:/bin"}
        process = await asyncio.create_subprocess_exec(
            *(shutil.which("bwrap"), "--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc"),
            *(word for path in SYSTEM for word in ("--ro-bind-try", path, path)),
            *("--chdir", cwd or "/app", "bash", "-c", command),
            env=variables | (self._merge_env(env) or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        # As with Docker, a command runs on when Harbor stops waiting for it.
        self.running.add(process)
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        self.running.remove(process)
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)
