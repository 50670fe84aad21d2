import os
import subprocess
import sys

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import numpy
from threadpoolctl import threadpool_info
from pgc_runtime.inference.blas import one_blas_thread

def show():
    print(threadpool_info()[0]["num_threads"])

first, second, other = one_blas_thread(), one_blas_thread(), ThreadPoolExecutor(1)
show()
first.__enter__()
other.submit(second.__enter__).result()
show()
first.__exit__(None, None, None)
other.submit(second.__exit__, None, None, None).result()
show()
"""


def test_threads_that_overlap_leave_the_blas_as_they_found_it():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    said = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    assert said.split() == ["2", "1", "2"]
