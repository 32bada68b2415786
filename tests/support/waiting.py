import inspect
import time

TIMEOUT = 45


def wait_for(condition, what=None, *, timeout=TIMEOUT, longest_pause=0.1):
    """Return the first true result of `condition()`. `what` is a text, or a function giving one."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            described = what() if callable(what) else what or _source(condition)
            raise AssertionError(f"waited {timeout} s for {described}; last result: {result!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)
    return result


def _source(function):
    try:
        return " ".join(inspect.getsource(function).split())
    except (OSError, TypeError):
        return repr(function)


def next_second(seconds=1):
    """The API server's times are whole seconds, so only this puts two writes in order."""
    later = int(time.time()) + seconds
    wait_for(lambda: time.time() >= later, "a later second")
