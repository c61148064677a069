"""Real processes that meet over gloo on loopback. All are forked from one, which imports the libraries once."""

import multiprocessing
import os
import pickle
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

_FORKS = multiprocessing.get_context("forkserver")
_LIBRARIES = ["pytest", "torch.distributed.tensor", "transformers.trainer", "transformers.models.llama.modeling_llama"]
_FORKS.set_forkserver_preload([*_LIBRARIES, "mstore.dcp", "mstore.transformers"])


def run(count, function, *args, **options):
    """Calls function on each of count ranks. It returns what each returned or raised, or else the exit code."""
    with tempfile.TemporaryDirectory() as folder:
        call = pickle.dumps((function, args, options))  # a Store opens as it is unpickled, which needs the environment
        ranks = [_FORKS.Process(target=_main, args=(rank, count, Path(folder), dict(os.environ), call)) for rank in range(count)]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(300)
                assert not process.is_alive()
        finally:
            for process in ranks:
                if process.is_alive():
                    process.kill()
        results = [Path(folder, str(rank)) for rank in range(count)]
        return [pickle.loads(path.read_bytes()) if path.exists() else process.exitcode for path, process in zip(results, ranks)]


def succeed(count, function, *args, **options):
    results = run(count, function, *args, **options)
    for result in results:
        if isinstance(result, BaseException):
            raise AssertionError(result.trace)  # noqa: TRY004 - a failed test
        assert not isinstance(result, int), f"a rank ended with {result}"
    return results


def _main(rank, count, folder, environment, call):
    os.environ.clear()
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    if count > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
        os.environ.update(MASTER_ADDR="127.0.0.1")
        dist.init_process_group("gloo", f"file://{folder}/meeting", timedelta(seconds=240), count, rank)
        dist.barrier()
    function, args, options = pickle.loads(call)
    try:
        result = function(*args, **options)
        if count > 1:
            dist.barrier()  # a rank that leaves cuts off what it is still sending
    except BaseException as error:  # noqa: BLE001 - the test looks at it
        result = RuntimeError(str(error))
        result.trace = traceback.format_exc()
    (folder / str(rank)).write_bytes(pickle.dumps(result))
