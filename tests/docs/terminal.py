"""Types a page's code blocks into one shell, as its reader would."""

import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.runner import inherited_environment

SECONDS = 600  # for any one block


class Terminal:
    """A bash that stops at the first failure. The pages' ports stand for free ones."""

    def __init__(self, folder, settings):
        self._folder, self._count = folder, 0
        with ExitStack() as held:
            free = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
            self.ports = {"8080": free[0].getsockname()[1], "8000": free[1].getsockname()[1]}
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FRESHRANK_HOME": settings.home,
            "FRESHRANK_KAFKA_BOOTSTRAP": settings.kafka.bootstrap,
            "FRESHRANK_KAFKA_TOPIC_PREFIX": settings.kafka.topic_prefix,
            "FRESHRANK_REDIS_URL": settings.redis.url,
            "FRESHRANK_REDIS_KEY_PREFIX": settings.redis.key_prefix,
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",  # these JVMs are short-lived
            "no_proxy": "127.0.0.1",
        }
        for name in ("run", "bin/freshrank"):
            _install_command(folder / name)
        variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{variables['PATH']}"
        self._shell = subprocess.Popen(
            ["bash", "-e"],
            cwd=folder,
            env=inherited_environment() | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()

    def follow(self, blocks):
        """Gives all that was printed. A `text` block is what the block before it must print."""
        outputs = []
        for language, text in blocks:
            if language == "text":
                assert fits(text, outputs[-1]), f"The page says:\n{text}\nIt prints:\n{outputs[-1]}"
            else:
                outputs.append(self.run(text, language))
        return "\n".join(outputs)

    def run(self, text, language="sh"):
        self._count += 1
        file = self._folder / f"block-{self._count}.{language}"
        file.write_text(re.sub(r"\b(8080|8000)\b", lambda it: str(self.ports[it[0]]), text))
        name, command = shlex.quote(str(file)), {"sh": ".", "python": "python"}[language]
        self._shell.stdin.write(f"{command} {name} </dev/null >{name}.out 2>{name}.log; echo\n")
        self._shell.stdin.flush()
        answered = select.select([self._shell.stdout], [], [], SECONDS)[0]
        assert answered, f"This hangs:\n{text}\n{self._logs()}"
        printed = Path(f"{file}.out").read_text()
        assert self._shell.stdout.readline(), f"This fails:\n{text}\n{printed}\n{self._logs()}"
        return printed

    def _logs(self):
        files = sorted(self._folder.glob("*.log"))
        return "\n".join(f"{file.name}:\n{file.read_text()[-2000:]}" for file in files)


def fits(shown, printed):
    """Whether `printed` has the lines of `shown` in a row. A `...` at a line's end skips any."""
    lines = [".*".join(map(re.escape, line.split("..."))) for line in shown.splitlines()]
    pattern = "\n".join(f"{it}(?s:.*?)" if it.endswith(".*") else it for it in lines)
    return re.search(f"^{pattern}$", f"\n{printed}", re.MULTILINE) is not None


def _install_command(file):
    """Stands for `./run`, without its set-up, and for the installed command."""
    file.parent.mkdir(exist_ok=True)
    file.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m freshrank.cli "$@"\n')
    file.chmod(0o755)
