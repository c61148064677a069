"""An S3 server on loopback."""

import contextlib
import os
import socket
import subprocess

from conftest import listens, until

import mstore


def _free_ports(count):
    """SeaweedFS also takes each port plus 10,000. All are below those that the kernel hands out."""
    for first in range(11000 + os.getpid() % 1000 * 10, 22000, count):
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
                held.enter_context(socket.create_server(("127.0.0.1", port + 10000)))
            return range(first, first + count)
    raise AssertionError("there are no free ports")


def _takes_a_version(folder, master, environment):
    quiet = {"env": environment, "capture_output": True, "timeout": 120}
    shell = ["weed", "shell", f"-master=127.0.0.1:{master}"]
    subprocess.run(shell, input=b"s3.bucket.create -name models\n", check=False, **quiet)
    (folder / "ready.txt").write_text("ready")
    add = [mstore.find_binary(), "--store", "s3://models/ready", "add", folder / "ready.txt", "ready"]
    return subprocess.run(add, check=False, **quiet).returncode == 0


@contextlib.contextmanager
def bucket(folder):
    """Runs SeaweedFS with the bucket `models`, and yields the variables that lead a client there and nowhere else."""
    ports = dict(zip(["s3", "master", "volume", "filer"], _free_ports(4)))
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]
    command += ["-s3.port.iceberg=0", "-volume.max=100", "-master.volumeSizeLimitMB=1024", "-volume.preStopSeconds=0"]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "testsecret",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as weed:
        try:
            until(lambda: listens(ports["s3"]) and _takes_a_version(folder, ports["master"], environment))
            yield variables
        finally:
            weed.kill()
