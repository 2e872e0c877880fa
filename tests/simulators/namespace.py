"""A private network namespace, in which a simulator's fixed ports reach nothing else."""

import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_created_namespace = None


def run_in_namespace(function, *arguments, **keywords):
    """Call a picklable `function` in a child process with only a loopback interface."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.simulators.flight"])
    with ProcessPoolExecutor(1, context, initializer=enter_namespace) as executor:
        return executor.submit(function, *arguments, **keywords).result()


def enter_namespace():
    """Move this process, which must have one thread, into new user and network namespaces."""
    global _created_namespace
    user_id, group_id = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user_id} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group_id} 1")
    _created_namespace = _read_namespace()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def require_namespace():
    """Raise unless this thread is in the namespace that `enter_namespace` created."""
    if _read_namespace() != _created_namespace:
        raise RuntimeError("simulators run only in a network namespace from run_in_namespace()")


def _read_namespace():
    return Path("/proc/thread-self/ns/net").readlink()
