"""Runs inside the guest, and carries out guest.py's requests: one line of JSON each way per connection.

It imports little, because imports are slow under emulation. Bytes travel as Latin-1 strings.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading

children = {}


def start(argv, env, cwd, **streams):
    return subprocess.Popen(argv, env={**os.environ, **env}, cwd=cwd, start_new_session=True, **streams)


def run(argv, env, cwd, stdin, timeout):
    child = start(argv, env, cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        stdout, stderr = child.communicate(stdin.encode(), timeout)
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        return None
    return child.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")


def spawn(argv, env, cwd, log_path):
    with open(log_path, "ab") as log:
        child = start(argv, env, cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    children[child.pid] = child
    return child.pid


def send_signal(pid, number):
    children[pid].send_signal(number)


def wait(pid, timeout):
    try:
        return children[pid].wait(timeout)
    except subprocess.TimeoutExpired:
        return None


def read(path):
    with open(path, "rb") as file:
        return file.read().decode("latin-1")


def write(path, content):
    if not os.path.isdir(parent := os.path.dirname(path)):
        os.makedirs(parent)
    with open(path, "wb") as file:
        file.write(content.encode("latin-1"))


OPERATIONS = {operation.__name__: operation for operation in (run, spawn, send_signal, wait, read, write)}


def answer(connection):
    with connection, connection.makefile("rb") as requests:
        operation, arguments = json.loads(requests.readline())
        try:
            reply = {"result": OPERATIONS[operation](**arguments)}
        except OSError as error:
            reply = {"error": [error.errno, error.strerror, error.filename]}
        connection.sendall(json.dumps(reply).encode() + b"\n")


def main(port):
    with socket.create_server(("", port)) as listener:
        print("the guest is listening", flush=True)
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=answer, args=[connection], daemon=True).start()


if __name__ == "__main__":
    main(int(sys.argv[1]))
