import subprocess
import sys

SCRIPT = """
import threading
from kernelbench.linalg.threads import _pools, quiet_blas

def counts():
    return {pool.get_num_threads() for pool in _pools("blas")}

def in_worker():
    with quiet_blas:
        print(counts())

before = counts()
in_worker()
worker = threading.Thread(target=in_worker)
worker.start()
worker.join()
print(counts() == before)
"""


def test_a_limit_in_the_main_thread_does_not_block_one_in_a_worker(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert printed.split() == ["{1}", "{1}", "True"]
