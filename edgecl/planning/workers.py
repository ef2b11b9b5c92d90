"""Where a sweep's trials run: in local processes, or on a Dask cluster. Each gets its data by value."""

import multiprocessing
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from importlib import import_module
from importlib.util import find_spec

from edgecl.data.dataset import Dataset
from edgecl.errors import InputError
from edgecl.learner.engines import use_threads
from edgecl.planning.trial import Figures, Trial, run_trial

CONNECTING_SECONDS = 10

Jobs = Mapping[str, tuple[Trial, Dataset]]
Outcomes = Iterator[tuple[str, Figures | BaseException]]  # as they come, by the jobs' keys


def _on_one_thread(trial: Trial, data: Dataset) -> Figures:
    """Runs a trial on one thread, as PyTorch's rounding depends on the number, and a result must not."""
    use_threads(1, trial.engine)
    return run_trial(trial, data)


def _in_a_process(trial: Trial, data: Dataset) -> Figures:
    """Runs a trial in a process of its own, so that a crash takes no other trial with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_on_one_thread, trial, data).result()


def locally(jobs: Jobs, workers: int) -> Outcomes:
    pool = ThreadPoolExecutor(workers)
    try:
        keys = {pool.submit(_in_a_process, *job): key for key, job in jobs.items()}
        for future in as_completed(keys):
            yield keys[future], future.exception() or future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_cluster(jobs: Jobs, address: str) -> Outcomes:
    if not find_spec("distributed"):
        raise InputError("--scheduler needs Dask: pip install 'edgecl[dask]'")
    distributed = import_module("distributed")

    try:
        client = distributed.Client(address, timeout=CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {address}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * CONNECTING_SECONDS)
        except TimeoutError as error:
            raise InputError(f"--scheduler: {address} has no workers") from error
        sets = {id(data): data for _, data in jobs.values()}
        sent = {key: client.scatter([data], broadcast=True, hash=False)[0] for key, data in sets.items()}
        keys = {
            client.submit(_on_one_thread, trial, sent[id(data)], pure=False): key
            for key, (trial, data) in jobs.items()
        }
        for future in distributed.as_completed(keys, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # whatever it was, the other trials go on
                outcome = error
            yield keys[future], outcome
