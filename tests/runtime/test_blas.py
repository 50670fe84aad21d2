from concurrent.futures import ThreadPoolExecutor

from pgc_runtime.inference import blas


def test_threads_that_overlap_leave_the_blas_as_they_found_it():
    blas._libraries.cache_clear()
    libraries = blas._libraries()

    def threads():
        return {x["num_threads"] for x in libraries.info()}

    first, second = blas.one_blas_thread(), blas.one_blas_thread()
    with libraries.limit(limits=2), ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert threads() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert threads() == {2}
