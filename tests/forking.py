"""Starts the tests' children without importing the same slow libraries again for each.

`python forking.py MODULE...` imports those modules. Then, for each line of JSON on its input, it
forks a child and prints that child's exit status. Unlike one of `multiprocessing`, the child ends
as a program does, with its exit handlers, where several of our faults have been.
"""

import importlib
import json
import os
import sys


def job_of_a_new_child():
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            return json.loads(line)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


if __name__ == "__main__":
    sys.path[0] = ""  # as under `python -c`
    for name in sys.argv[1:]:
        importlib.import_module(name)
    job = job_of_a_new_child()
    for descriptor, path in enumerate([os.devnull, *job["streams"]]):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    os.chdir(job["cwd"])
    sys.argv = ["-c", *job["args"]]
    exec(job["code"], {"__name__": "__main__"})
