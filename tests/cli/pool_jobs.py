"""Jobs for the pool's tests, in a module that its processes can import."""

import multiprocessing
import os
import time


def slow_echo(item):
    time.sleep(0.01 * (item % 3))  # so that they finish out of order
    return item, os.getpid()


def fatal_for_two(item):
    if item == 2 and multiprocessing.parent_process():
        os._exit(1)
    return slow_echo(item)[0]
