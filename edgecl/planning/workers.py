"""Where a sweep's trials run: in local processes, or on a Dask cluster. Each gets its data by value."""

import multiprocessing
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Generator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait

from edgecl.data.dataset import Dataset
from edgecl.errors import InputError, RunsFailed
from edgecl.learner.engines import use_threads
from edgecl.planning.trial import Figures, Trial, run_trial

CONNECTING_SECONDS = 10
PROCESSES = multiprocessing.get_context("spawn")

Jobs = Mapping[str, tuple[Trial, Dataset]]
Outcomes = Generator[tuple[str, Figures | BaseException], None, None]  # as they come, by the jobs' keys


def _on_one_thread(trial: Trial, data: Dataset) -> Figures:
    """Runs a trial on one thread, as PyTorch's rounding depends on the number, and a result must not."""
    use_threads(1, trial.engine)
    return run_trial(trial, data)


def _end_with_the_sweep(lifeline: Connection) -> None:
    """Ends this worker once the pipe's other end is closed, as it is even when the sweep is killed."""

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the sweep to answer
    threading.Thread(target=watch, daemon=True).start()


def _in_a_process(trial: Trial, data: Dataset, lifeline: Connection) -> Figures:
    """Runs a trial in a process of its own, so that a crash takes no other trial with it."""
    try:
        with ProcessPoolExecutor(1, PROCESSES, _end_with_the_sweep, (lifeline,)) as pool:
            return pool.submit(_on_one_thread, trial, data).result()
    except BrokenExecutor as error:
        raise RunsFailed("its process was killed, perhaps for want of memory; try fewer --workers") from error


def locally(jobs: Jobs, workers: int) -> Outcomes:
    lifeline, held = PROCESSES.Pipe(duplex=False)
    pool = ThreadPoolExecutor(workers)
    try:
        keys = {pool.submit(_in_a_process, *job, lifeline): key for key, job in jobs.items()}
        for future in as_completed(keys):
            yield keys[future], future.exception() or future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        held.close()
        pool.shutdown()
        lifeline.close()


def _on_a_worker(trial: Trial, data: Dataset, pretrained: bytes, code: str) -> Figures:
    if trial.code != code:  # the result would be kept as this release's
        raise RunsFailed("its worker has another edgecl than this machine; install the same on both")
    return _on_one_thread(replace(trial, pretrained=pretrained), data)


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
        # What trials share is sent once, as a task. Unlike scattered data, the scheduler can make that again
        # when the worker that holds it is lost.
        shared = {id(each): each for trial, data in jobs.values() for each in (data, trial.pretrained)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            sent = {
                key: client.submit(pickle.loads, pickle.dumps(each), pure=False)
                for key, each in shared.items()
            }
            keys = {}
            for key, (trial, data) in jobs.items():
                job = replace(trial, pretrained=b""), sent[id(data)], sent[id(trial.pretrained)], trial.code
                keys[client.submit(_on_a_worker, *job, pure=False)] = key
        for future in distributed.as_completed(keys, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # whatever it was, the other trials go on
                outcome = error
            yield keys[future], outcome
