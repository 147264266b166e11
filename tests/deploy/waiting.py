"""Waiting for other processes."""

import time

import psutil


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def listening_hosts(process):
    sockets = [found for found in process.net_connections() if found.status == psutil.CONN_LISTEN]
    return {found.laddr.ip.removeprefix("::ffff:") for found in sockets}
