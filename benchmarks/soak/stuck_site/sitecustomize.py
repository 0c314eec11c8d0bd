"""With this folder on PYTHONPATH, SIGUSR1 makes a Python process stick wherever it happens to be."""

import signal


def stick(_number, _frame):
    """Takes a mutex twice. Unlike a loop in C, that holds the interpreter's lock without using a core."""
    import ctypes

    keeps_the_lock, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    keeps_the_lock.pthread_mutex_lock(mutex)
    keeps_the_lock.pthread_mutex_lock(mutex)


signal.signal(signal.SIGUSR1, stick)
