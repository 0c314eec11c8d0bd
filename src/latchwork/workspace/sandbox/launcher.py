"""A confined thread that starts commands, so that they are born confined at the price of a vfork.

All commands share its Landlock domain, so one can stop the server that another started.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from latchwork.workspace.sandbox import kernel, seccomp
from latchwork.workspace.sandbox.base import Sandbox, T, UnavailableError
from latchwork.workspace.sandbox.ruleset import Ruleset


class ThreadSandbox(Sandbox):
    def launch(self, argv: Sequence[str], spawn: Callable[[Sequence[str]], T]) -> T:
        return self._thread.submit(spawn, argv).result()

    def close(self) -> None:
        self._thread.shutdown()

    def _start_thread(self, ruleset: Ruleset | None, *, network: bool, capabilities: bool) -> None:
        def confine() -> None:
            kernel.forbid_inspection()  # to Landlock, this thread is fair game for the commands
            kernel.forbid_new_privileges()
            if not capabilities:
                kernel.keep_everyday_capabilities()
            seccomp.restrict_thread(network)
            if ruleset:
                ruleset.restrict_thread()

        self._thread = ThreadPoolExecutor(1, "sandbox")
        try:
            self._thread.submit(confine).result()
        except OSError as error:
            self.close()
            raise UnavailableError(f"the kernel refused ({error.strerror})") from None
        finally:
            if ruleset:
                ruleset.close()
